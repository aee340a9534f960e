// The job that joins one connection of the code's to the host, which alone makes sense of it.
//
// A connection for each call keeps threads and forked children apart, and an interrupted call
// leaves nothing half said.
#pragma once

#include "guest/job.h"

namespace cloche::guest {

Fd listen_for_calls(const fs::path& path);

class ToolCall : public Job {
 public:
  ToolCall(wire::Mux& mux, const wire::Accept& order, int listener)
      : Job(mux, order.job), listener_(listener) {}

  void advance(Poller& poller) override;
  void stop(int signal) override;

 private:
  void accept();

  int listener_;
  Fd caller_;
};

}  // namespace cloche::guest
