#include "http/connection.h"

#include <netdb.h>
#include <sys/socket.h>

#include "base/text.h"

namespace cloche::http {

Task<> Connection::close_gracefully() {
  co_await stream().close_write();
  while (true) {
    const std::string bytes = co_await socket_.read();
    if (bytes.empty()) co_return;
  }
}

std::optional<uid_t> Connection::peer_uid() const {
  ucred peer{};
  socklen_t size = sizeof(peer);
  const bool known = getsockopt(socket_.fd(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0;
  return known && peer.uid != static_cast<uid_t>(-1) ? std::optional(peer.uid) : std::nullopt;
}

std::string Connection::peer_address() const {
  if (const auto uid = peer_uid()) return cat("uid:", *uid);
  sockaddr_storage peer{};
  socklen_t size = sizeof(peer);
  std::array<char, NI_MAXHOST> host{};
  auto* any = reinterpret_cast<sockaddr*>(&peer);
  if (getpeername(socket_.fd(), any, &size) == 0) {
    getnameinfo(any, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  }
  return host.data();
}

}  // namespace cloche::http
