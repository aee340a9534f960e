// Helpers for non-blocking stream sockets.
#pragma once

#include "base/fd.h"
#include "io/async.h"
#include "io/stream.h"

namespace cloche {

// Retries if descriptors run out, or if a peer disconnects before it is accepted.
Task<Fd> accept_from(int listener);
// Sets TCP_NODELAY, and keepalives that detect a vanished peer within two minutes.
void tune_tcp(const Fd& socket);
// Connects within `timeout`. Returns 0, or the errno.
Task<int> connect_within(Duration timeout, int socket, const void* address, size_t size);

class SocketStream : public Stream {
 public:
  explicit SocketStream(Fd socket) : socket_(std::move(socket)) {}

  Task<std::string> read() override;
  Task<> write(std::string_view bytes) override;
  Task<> close_write() override;
  // The reset takes effect when the socket is closed.
  void reset() override;

  [[nodiscard]] int fd() const { return socket_.get(); }

 private:
  Fd socket_;
};

// Reads up to and including `end`, and not a byte more. Nothing if the socket is closed first, or
// if `most` bytes have come without it.
Task<std::optional<std::string>> read_through(int socket, std::string_view end, size_t most);

}  // namespace cloche
