// The byte stream to the host: a virtio port, a vsock connection, or an inherited socket.
#pragma once

#include "base/fd.h"

namespace cloche::guest {

class Channel {
 public:
  Channel();

  // Non-blocking. It may change with each read.
  [[nodiscard]] int fd() const { return line_.get(); }
  // What has arrived, if anything. It waits for a host that has let go to come back.
  std::string read();

 private:
  void await_host();

  Fd line_, listener_;
};

}  // namespace cloche::guest
