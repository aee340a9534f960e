#include "backend/firecracker/machine.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <boost/json/serialize.hpp>

#include "backend/common/boot_files.h"
#include "base/error.h"
#include "http/message.h"
#include "io/sockets.h"

namespace cloche::backend::firecracker {
namespace {

constexpr Duration kRedialTime = 5ms;
constexpr Duration kResumeTime = 60s;
constexpr uint64_t kLeastMemory = 32 * kMiB;  // A guest has used more by the end of its boot.
constexpr Duration kSnapshotTime = 10min;

boost::json::object state(const char* name) { return {{"state", name}}; }

// These three throw BootFailed, and leave it to the caller to bound the time.

// Waits for the socket to exist.
Task<Fd> dial(fs::path socket) {
  sockaddr_un address{.sun_family = AF_UNIX};
  socket.native().copy(address.sun_path, sizeof(address.sun_path) - 1);
  while (true) {
    Fd connection(
        check(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "make a socket"));
    if (connect(connection.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0)
      co_return connection;
    // The folder is reached through the process's /proc entry, so it vanishes when the process
    // exits.
    std::error_code gone;
    if (!fs::exists(socket.parent_path(), gone)) fail(Fault::BootFailed, "Firecracker stopped");
    co_await sleep_for(1ms);
  }
}

// One HTTP request. `action` is its method and path.
Task<> call(fs::path api, std::string action, boost::json::object body) {
  SocketStream connection(co_await dial(std::move(api)));
  const std::string content = boost::json::serialize(body);
  const auto words = split(action, ' ');
  const http::Fields fields = {{"Content-Type", std::string(http::kJson)},
                               {"Content-Length", cat(content.size())}};
  const std::string request = http::request_head(words.at(0), words.at(1), fields) + content;
  std::string refusal;
  try {
    co_await connection.write(request);
    http::Reader reader(connection, http::MessageKind::Response);
    const http::Head head = co_await reader.head();
    if (head.status == 204) co_return;
    refusal = co_await reader.body();
  } catch (const Error&) {
    fail(Fault::BootFailed, "Firecracker stopped");
  }
  fail(Fault::BootFailed, "Firecracker refused ", action, ": ", printable(refusal));
}

// Waits until the guest listens on that port, and returns the connection.
Task<Fd> dial_guest(fs::path vsock, uint32_t port) {
  const std::string request = cat("CONNECT ", port, '\n');
  while (true) {
    Fd connection = co_await dial(vsock);
    co_await write_fully(connection.get(), request);
    const auto answer = co_await read_through(connection.get(), "\n", kKiB);
    if (answer && answer->starts_with("OK ")) co_return connection;
    co_await sleep_for(kRedialTime);
  }
}

}  // namespace

Task<> FirecrackerMachine::start(std::vector<Call> calls) {
  for (Call& each : calls) co_await call(jailed().reach(kApiSocket), each.action, each.body);
  Fd connection = co_await dial_guest(jailed().reach(kVsockSocket), kAgentPort);
  set_channel(std::move(connection));
}

// Leaves the guest paused, so that the disk matches the memory. All of memory is written.
Task<> FirecrackerMachine::write_snapshot() {
  const fs::path api = jailed().reach(kApiSocket);
  const boost::json::object paths = {{"snapshot_path", resources_.state_path},
                                     {"mem_file_path", resources_.memory_path}};
  bool is_written = co_await within(kResumeTime, call(api, "PATCH /vm", state("Paused")));
  if (is_written)
    is_written = co_await within(kSnapshotTime, call(api, "PUT /snapshot/create", paths));
  if (!is_written) fail(Fault::BootFailed, "Firecracker did not save the VM in time");
}

// Returns sparse copies for the cache, to which no VMM has ever had access.
Task<store::Files> FirecrackerMachine::save() {
  store::Files files;
  for (const char* name : {"memory", "state", "scratch"}) files[name] = memory_file(name);
  co_await copy_into(files, UINT64_MAX);
  co_await end();
  co_return files;
}

Task<store::Files> FirecrackerMachine::copy(const store::Store& store, uint64_t most_bytes) {
  if (disk_bytes() + kLeastMemory > most_bytes)
    fail(Fault::TooLarge, "the VM is too large to save");
  store::Files files;
  for (const char* name : {"memory", "state", "scratch"}) files[name] = store.unnamed_file();
  co_await followed_by(copy_into(files, most_bytes), resume());
  protect(files);
  co_return files;
}

Task<> FirecrackerMachine::copy_into(store::Files& files, uint64_t most_bytes) {
  co_await write_snapshot();
  uint64_t bytes = disk_bytes();
  co_await off_thread([&] {
    for_each_extent(reopen(resources_.memory.get()).get(),
                    [&](uint64_t, std::string_view data) { bytes += data.size(); });
  });
  if (bytes > most_bytes) fail(Fault::TooLarge, "the VM is too large to save");
  co_await copy_disk(resources_.state.get(), files["state"].get());
  co_await copy_disk(resources_.memory.get(), files["memory"].get());
  co_await copy_disk(resources_.scratch.get(), files["scratch"].get());
}

// A snapshot breaks the connection. If resuming fails, the caller finds that the agent is silent.
Task<> FirecrackerMachine::resume() {
  co_await off_thread([this] { check(ftruncate(resources_.memory.get(), 0), "free a snapshot"); });
  const std::vector<Call> calls = {{"PATCH /vm", state("Resumed")}};
  shutdown(channel(), SHUT_RDWR);
  co_await within(kResumeTime, start(calls));
}

Task<> FirecrackerMachine::end() {
  co_await jailed().end();
  // Freeing large files is slow.
  co_await off_thread([this] { resources_ = Resources(); });
}

}  // namespace cloche::backend::firecracker
