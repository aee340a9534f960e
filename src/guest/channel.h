// The byte stream to the host: a virtio port, a vsock connection, or an inherited socket.
#pragma once

#include "base/fd.h"

namespace cloche::guest {

class Channel {
 public:
  static Channel on_stdin();
  static Channel on_virtio_port(Fd port);
  static Channel on_vsock(uint32_t port);

  // Non-blocking. It may change with each read.
  [[nodiscard]] int fd() const { return line_.get(); }
  // What has arrived, if anything. It waits for a host that has let go to come back.
  std::string read();

 private:
  Channel() = default;
  void await_host();

  Fd line_, listener_;
  bool host_can_return_ = true;
};

}  // namespace cloche::guest
