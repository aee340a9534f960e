// A socket to an HTTP peer, with or without TLS.
#pragma once

#include "http/tls_stream.h"
#include "io/sockets.h"

namespace cloche::http {

class Connection {
 public:
  // `socket` must be non-blocking.
  explicit Connection(Fd socket) : socket_(std::move(socket)) {}

  // After this call, `stream` returns the TLS stream.
  TlsStream& start_tls(const TlsContext& context) { return tls_.emplace(socket_, context); }
  Stream& stream() { return tls_ ? static_cast<Stream&>(*tls_) : socket_; }

  [[nodiscard]] bool has_room() const { return is_ready(socket_.fd(), POLLOUT); }
  // Returns once the peer has closed or reset its side. It reads nothing.
  [[nodiscard]] Task<> until_hung_up() const { return until_ready(socket_.fd(), POLLRDHUP); }
  // Ends our side, and discards input until the peer ends its own. A close with input unread would
  // reset the connection, and could destroy our last reply.
  Task<> close_gracefully();

  // The peer's uid, on a Unix socket.
  [[nodiscard]] std::optional<uid_t> peer_uid() const;
  // As TlsStream::peer_name.
  [[nodiscard]] std::optional<std::string> peer_name() const {
    return tls_ ? tls_->peer_name() : std::nullopt;
  }
  [[nodiscard]] std::string peer_address() const;

 private:
  SocketStream socket_;
  std::optional<TlsStream> tls_;
};

}  // namespace cloche::http
