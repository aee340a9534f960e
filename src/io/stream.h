// Bytes in both directions: a socket, a job in a guest, or TLS on top of either.
#pragma once

#include <string>
#include <string_view>

#include "base/error.h"
#include "io/task.h"

namespace cloche {

// One task may read while another writes. Both throw ConnectionLost if the stream breaks.
class Stream {
 public:
  Stream() = default;
  Stream(const Stream&) = delete;
  virtual ~Stream() = default;

  // The next bytes; "" at the end. Cancelling a read loses no bytes.
  virtual Task<std::string> read() = 0;
  virtual Task<> write(std::string_view bytes) = 0;
  // The peer reads the end of its input, and may go on writing.
  virtual Task<> close_write() = 0;
  // Says that nothing more will be read.
  virtual void close_read() {}
  // The peer learns at once that the stream has broken, and may lose what it has not read.
  virtual void reset() = 0;
};

// False if a stream broke during the step.
inline Task<bool> survives(Task<> step) {
  try {
    co_await std::move(step);
    co_return true;
  } catch (const Error& error) {
    if (error.fault() != Fault::ConnectionLost) throw;
    co_return false;
  }
}

}  // namespace cloche
