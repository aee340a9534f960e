#include "guest/session/tool_call.h"

#include <sys/socket.h>
#include <sys/un.h>

namespace cloche::guest {

Fd listen_for_calls(const fs::path& path) {
  Fd listener(
      check(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "make a socket"));
  sockaddr_un address{.sun_family = AF_UNIX};
  path.native().copy(address.sun_path, sizeof(address.sun_path) - 1);
  check(bind(listener.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)), "bind ",
        path);
  check(chmod(path.c_str(), 0666), "share ", path);
  check(listen(listener.get(), SOMAXCONN), "listen on ", path);
  return listener;
}

void ToolCall::advance(Poller& poller) {
  if (caller_) {
    input().advance(caller_.get(), poller);
    if (input().is_closed()) shutdown(caller_.get(), SHUT_RDWR);
  } else if (!input().is_closed()) {
    poller.watch(listener_, POLLIN, [this] { accept(); });
  }
  advance_outputs(poller, false);
}

void ToolCall::accept() {
  caller_ = Fd(accept4(listener_, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!caller_) return;
  output(wire::Stdio::Out).attach(caller_.get());
  send_reply(wire::Started{});
}

// A result that has already arrived is still forwarded.
void ToolCall::stop(int /*signal*/) {
  if (!caller_) input().close();
}

}  // namespace cloche::guest
