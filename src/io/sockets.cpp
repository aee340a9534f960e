#include "io/sockets.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <vector>

#include "base/error.h"

namespace cloche {

Task<Fd> accept_from(int listener) {
  while (true) {
    try {
      co_await until_ready(listener, POLLIN);
      co_return Fd(
          check(accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC), "accept"));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): no descriptors, or peer gone.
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

Task<int> connect_within(Duration timeout, int socket, const void* address, size_t size) {
  if (connect(socket, static_cast<const sockaddr*>(address), size) == 0) co_return 0;
  int error = errno;
  if (error != EINPROGRESS) co_return error;
  const bool has_answered = co_await within(timeout, until_ready(socket, POLLOUT));
  socklen_t length = sizeof(error);
  getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &length);
  co_return has_answered ? error : ETIMEDOUT;
}

// Polling before each read keeps a fast peer from starving other tasks.
Task<std::string> SocketStream::read() {
  while (true) {
    co_await until_ready(fd(), POLLIN);
    // Idle sockets need no buffer. An array would take memory in every worker thread too.
    static thread_local std::vector<char> buffer(kChunk);
    const ssize_t size = recv(fd(), buffer.data(), buffer.size(), 0);
    if (size >= 0) co_return std::string(buffer.data(), size);
    if (errno != EAGAIN && errno != EINTR) fail(Fault::ConnectionLost, describe_errno(errno));
  }
}

Task<> SocketStream::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t size = send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (size < 0 && errno != EAGAIN && errno != EINTR)
      fail(Fault::ConnectionLost, describe_errno(errno));
    if (size < 0) co_await until_ready(fd(), POLLOUT);
    bytes.remove_prefix(std::max(size, 0L));
  }
}

Task<> SocketStream::close_write() {
  shutdown(fd(), SHUT_WR);
  co_return;
}

void SocketStream::reset() {
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  setsockopt(fd(), SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
}

Task<std::optional<std::string>> read_through(int socket, std::string_view end, size_t most) {
  std::string text;
  while (!text.ends_with(end)) {
    char byte = 0;
    const ssize_t size = recv(socket, &byte, 1, 0);
    if (size == 0 || (size < 0 && errno != EAGAIN) || text.size() == most) co_return std::nullopt;
    if (size > 0) text += byte;
    if (size < 0) co_await until_ready(socket, POLLIN);
  }
  co_return text;
}

}  // namespace cloche
