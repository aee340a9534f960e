// A connection, with or without TLS. One task may read while another writes.
#pragma once

#include "base/sockets.h"
#include "http/tls.h"

namespace cloche::http {

// Failures throw ConnectionLost.
class Socket {
 public:
  // `fd` must be non-blocking.
  explicit Socket(Fd fd) : fd_(std::move(fd)) {}

  Task<> accept_tls(TlsContext context);
  // The server's certificate must be for `host`.
  Task<> connect_tls(TlsContext context, std::string host);

  // "" at the end.
  Task<std::string> read();
  Task<> write(std::string_view bytes);
  [[nodiscard]] bool has_room() const { return is_ready(fd_.get(), POLLOUT); }
  // Returns once the peer has closed or reset its side. It reads nothing.
  [[nodiscard]] Task<> until_hung_up() const { return until_ready(fd_.get(), POLLRDHUP); }
  // Ends our side, and discards input until the peer ends its own. A close with input unread would
  // reset the connection, and could destroy our last reply.
  Task<> part();

  void reset_on_close() const { cloche::reset_on_close(fd_); }

  // On a Unix socket.
  [[nodiscard]] std::optional<uid_t> peer_uid() const;
  // The name in a verified certificate: its common name, or else its first DNS or URI name.
  [[nodiscard]] std::optional<std::string> peer_name() const;
  [[nodiscard]] std::string peer_address() const;

 private:
  void begin_tls(const TlsContext& context);
  // Repeats an OpenSSL call until it needs no more input or room. Zero is the end of the input.
  Task<int> persist(std::function<int()> call);

  Fd fd_;
  std::shared_ptr<SSL> tls_;
};

}  // namespace cloche::http
