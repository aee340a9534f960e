// The job that forwards one host tool call from the code to the host. Only the host parses it.
//
// A connection for each call keeps threads and forked children apart, and an interrupted call
// leaves no partial message behind.
#pragma once

#include "guest/exec/job.h"

namespace cloche::guest {

Fd listen_for_calls(const fs::path& path);

class ToolCall : public Job {
 public:
  ToolCall(wire::Mux& mux, const wire::Accept& message, int listener)
      : Job(mux, message.job), listener_(listener) {}

  void advance(Poller& poller) override;
  void stop(int signal) override;

 private:
  void accept();

  int listener_;
  Fd caller_;
};

}  // namespace cloche::guest
