// Output that belongs to no cell or command: it comes from what earlier ones left running.
#pragma once

#include <list>
#include <memory>

#include "base/capture.h"
#include "guest/exec/job.h"

namespace cloche::guest {

// The pipes are always drained, because a server would otherwise block on writing its log.
class BackgroundOutput {
 public:
  // Reads the pipe until its last writer has gone.
  void adopt(Fd pipe, wire::Stdio stdio);
  // Reads a pipe that the caller still owns, for this iteration of the event loop only.
  void borrow(const Fd& pipe, wire::Stdio stdio, Poller& poller);
  void advance(Poller& poller);

  // Returns the job that sends the captured output to the host.
  std::unique_ptr<Job> collect(wire::Mux& mux, const wire::Collect& message);

 private:
  static constexpr size_t kCaptureLimit = 128 * kKiB;

  bool read(const Fd& pipe, wire::Stdio stdio);

  std::list<std::pair<Fd, wire::Stdio>> pipes_;
  Capture out_{kCaptureLimit}, err_{kCaptureLimit};
};

}  // namespace cloche::guest
