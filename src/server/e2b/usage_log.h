// What each of E2B's sandboxes has used in the last hour.
#pragma once

#include <deque>

#include "session/registry.h"

namespace cloche::server::e2b {

class UsageLog {
 public:
  struct Sample {
    double time = 0;  // Unix seconds.
    SessionSandbox::Usage usage;
    double cpus_used = 0;  // Since the sample before.
  };

  // Takes samples. It ends only by cancellation.
  Task<> maintain(const SessionRegistry& sessions);
  // The oldest first. The last is at most a second old, unless the session is paused.
  const std::deque<Sample>& of(const Session& session);

 private:
  std::map<std::string, std::deque<Sample>> samples_;  // By the session's id.
};

}  // namespace cloche::server::e2b
