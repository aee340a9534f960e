#include "guest/sudo/listener.h"

#include "guest/session/tool_call.h"
#include "guest/sudo/envelope.h"
#include "guest/sudo/request.h"

namespace cloche::guest::sudo {
namespace {

constexpr size_t kMostSilentCallers = 32;
constexpr const char* kLink = "/usr/local/bin/sudo";  // It comes before a real one on the PATH.

// gVisor's SO_PEERCRED tells of the process that asks, so the caller's pid comes with a byte.
void ask_for_credentials(const Fd& socket) {
  const int yes = 1;
  setsockopt(socket.get(), SOL_SOCKET, SO_PASSCRED, &yes, sizeof(yes));
}

}  // namespace

Listener::Listener(const ResourceController& controller)
    : controller_(controller), socket_(listen_for_calls(kSocket)) {
  ask_for_credentials(socket_);
  check(chown(kSocket, wire::kUser, wire::kUser), "hand over ", kSocket);
  fs::permissions(kSocket, fs::perms::owner_read | fs::perms::owner_write);
  write_file(kProgram, read_file("/proc/self/exe"));  // The agent's program is also `sudo`.
  check(chmod(kProgram, 0755), "share ", kProgram);
  fs::create_directories(fs::path(kLink).parent_path());
  fs::remove(kLink);
  fs::create_symlink(kProgram, kLink);
}

void Listener::advance(Poller& poller) {
  callers_.remove_if([](const Fd& caller) { return !caller; });
  for (Fd& caller : callers_) {
    poller.watch(caller.get(), POLLIN, [this, &caller] {
      start_server(caller);
      caller.close();
    });
  }
  if (callers_.size() == kMostSilentCallers) return;
  poller.watch(socket_.get(), POLLIN, [this] {
    ask_for_credentials(
        callers_.emplace_back(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC)));
  });
}

// The server joins its caller's group, and so is counted, timed and killed with it.
void Listener::start_server(const Fd& caller) const {
  Envelope envelope;
  envelope.header.msg_controllen = CMSG_SPACE(sizeof(ucred));  // No room for descriptors.
  if (recvmsg(caller.get(), &envelope.header, MSG_DONTWAIT) != 1) return;
  const auto* sender = envelope.find<ucred>(SCM_CREDENTIALS);
  // A process that is moved into a group does not meet the group's limit.
  if (sender == nullptr || controller_.count_tasks() >= controller_.limits().max_processes) return;
  const auto group = controller_.group_of(sender->pid);
  spawn_on(std::vector(3, caller.get()), serve_request, {controller_.confinement(*group), "0"});
}

}  // namespace cloche::guest::sudo
