// Output that belongs to no cell or command: it comes from what earlier ones left running.
#pragma once

#include <list>
#include <memory>

#include "base/capture.h"
#include "guest/job.h"

namespace cloche::guest {

// It never stops reading, since a server that nobody listens to would hang on its own log.
class Background {
 public:
  // Reads the pipe until its last writer has gone.
  void adopt(Fd pipe, wire::Stdio stdio);
  // Reads a pipe that stays the caller's, in this turn.
  void borrow(const Fd& pipe, wire::Stdio stdio, Poller& poller);
  void advance(Poller& poller);

  // The job that hands over what has gathered.
  std::unique_ptr<Job> collect(wire::Mux& mux, const wire::Collect& order);

 private:
  static constexpr size_t kKept = 128 * kKiB;

  bool read(const Fd& pipe, wire::Stdio stdio);

  std::list<std::pair<Fd, wire::Stdio>> pipes_;
  Capture out_{kKept}, err_{kKept};
};

}  // namespace cloche::guest
