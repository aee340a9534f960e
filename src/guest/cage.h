// The cgroup that holds the user's code: its limits, its usage, and its end.
#pragma once

#include "base/fd.h"
#include "guest/scratch.h"
#include "wire/messages.h"

namespace cloche::guest {

class Cage {
 public:
  Cage();

  // Writes only what differs from the limits in force, since every write costs time.
  void set_limits(const wire::Limits& limits);
  [[nodiscard]] const wire::Limits& limits() const { return limits_; }

  [[nodiscard]] const Scratch& scratch() const { return scratch_; }

  // Moves the calling process in.
  void enter() const;
  // Applies the limits that belong to a process rather than to the cgroup.
  void restrict(pid_t pid) const;
  // Lifts the limits on rates, under which code can take seconds to die.
  void unthrottle();
  void kill_all();

  [[nodiscard]] bool is_empty() const;
  [[nodiscard]] bool has_one_task() const;
  [[nodiscard]] uint64_t cpu_us() const;
  // Memory that cannot be reclaimed. The page cache would only show how much was read or written.
  [[nodiscard]] uint64_t memory_kb() const;
  [[nodiscard]] uint64_t oom_kills() const;

 private:
  Scratch scratch_;
  wire::Limits limits_;
  Fd procs_, kill_, events_, tasks_, cpu_stat_, memory_stat_, memory_events_;
};

}  // namespace cloche::guest
