// The byte stream to the host: a virtio port, a vsock connection, or an inherited socket.
#pragma once

#include "base/fd.h"

namespace cloche::guest {

class Channel {
 public:
  static Channel on_stdin();
  static Channel on_virtio_port(Fd port);
  static Channel on_vsock(uint32_t port);

  // Non-blocking. Any call to `read` may replace the descriptor.
  [[nodiscard]] int fd() const { return stream_.get(); }
  // Returns the bytes that have arrived. If the host has disconnected, waits for it to reconnect.
  std::string read();

 private:
  Channel() = default;
  void await_host();

  Fd stream_, listener_;
  bool host_can_reconnect_ = true;
};

}  // namespace cloche::guest
