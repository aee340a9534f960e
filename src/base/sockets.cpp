#include "base/sockets.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "base/error.h"

namespace cloche {

Task<Fd> accept_from(int listener) {
  while (true) {
    try {
      co_await until_ready(listener, POLLIN);
      co_return Fd(
          check(accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC), "accept"));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): out of descriptors, or it has left.
    }
    co_await sleep_for(20ms);
  }
}

void tune_tcp(const Fd& socket) {
  for (const auto& [level, option, value] : {std::tuple<int, int, int>{IPPROTO_TCP, TCP_NODELAY, 1},
                                             {SOL_SOCKET, SO_KEEPALIVE, 1},
                                             {IPPROTO_TCP, TCP_KEEPIDLE, 30},
                                             {IPPROTO_TCP, TCP_KEEPINTVL, 10}}) {
    setsockopt(socket.get(), level, option, &value, sizeof(value));
  }
}

void reset_on_close(const Fd& socket) {
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
}

Task<int> connect_within(Duration patience, int socket, const void* address, size_t size) {
  if (connect(socket, static_cast<const sockaddr*>(address), size) == 0) co_return 0;
  int error = errno;
  if (error != EINPROGRESS) co_return error;
  const bool has_answered = co_await within(patience, until_ready(socket, POLLOUT));
  socklen_t length = sizeof(error);
  getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &length);
  co_return has_answered ? error : ETIMEDOUT;
}

Task<bool> send_all(int socket, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t size = send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (size < 0 && errno != EAGAIN) co_return false;
    if (size < 0) co_await until_ready(socket, POLLOUT);
    bytes.remove_prefix(std::max(size, 0L));
  }
  co_return true;
}

}  // namespace cloche
