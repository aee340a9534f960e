#include "backend/firecracker/api.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <boost/json/serialize.hpp>

#include "base/error.h"
#include "base/sockets.h"

namespace cloche::backend::firecracker {
namespace {

constexpr Duration kRedialTime = 5ms;

// Nothing if it hangs up first. It reads no further than `end`.
Task<std::optional<std::string>> read_through(int socket, std::string_view end) {
  std::string text;
  while (!text.ends_with(end)) {
    const auto byte = read_some(socket, 1);
    if (!byte) co_await until_ready(socket, POLLIN);
    if (byte == "" || text.size() > kKiB) co_return std::nullopt;
    text += byte.value_or("");
  }
  co_return text;
}

}  // namespace

Task<Fd> dial(fs::path socket) {
  sockaddr_un address{.sun_family = AF_UNIX};
  socket.native().copy(address.sun_path, sizeof(address.sun_path) - 1);
  while (true) {
    Fd line(
        check(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "make a socket"));
    if (connect(line.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0)
      co_return line;
    // The folder is seen through the process, and so goes with it.
    std::error_code gone;
    if (!fs::exists(socket.parent_path(), gone)) fail(Fault::BootFailed, "Firecracker stopped");
    co_await sleep_for(1ms);
  }
}

Task<> call(fs::path api, std::string action, boost::json::object body) {
  const Fd line = co_await dial(std::move(api));
  const std::string content = boost::json::serialize(body);
  const std::string request = cat(action, " HTTP/1.1\r\nContent-Type: application/json\r\n",
                                  "Content-Length: ", content.size(), "\r\n\r\n", content);
  co_await send_all(line.get(), request);
  const auto head = co_await read_through(line.get(), "\r\n\r\n");
  if (!head) fail(Fault::BootFailed, "Firecracker stopped");
  if (head->starts_with("HTTP/1.1 204")) co_return;
  const std::string complaint = co_await read_next(line.get());
  fail(Fault::BootFailed, "Firecracker refused ", action, ": ", printable(complaint));
}

Task<Fd> dial_guest(fs::path vsock, uint32_t port) {
  const std::string request = cat("CONNECT ", port, '\n');
  while (true) {
    Fd line = co_await dial(vsock);
    co_await send_all(line.get(), request);
    const auto answer = co_await read_through(line.get(), "\n");
    if (answer && answer->starts_with("OK ")) co_return line;
    co_await sleep_for(kRedialTime);
  }
}

}  // namespace cloche::backend::firecracker
