// Watches a cgroup's memory for the guard, as MemoryAlarmPlan describes.
#pragma once

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "jail/plan.h"

namespace cloche::jail {

class MemoryAlarm {
 public:
  MemoryAlarm(const MemoryAlarmPlan& plan, Fd pipe) : plan_(plan), pipe_(std::move(pipe)) {
    set_nonblocking(pipe_.get());
  }

  // Returns how many milliseconds may pass until the next call, or -1 if none is needed.
  int look() {
    if (plan_.statistics.empty()) return -1;
    const uint64_t used = numeric_field(read_file_if_any(plan_.statistics), "shmem ");
    if (used <= plan_.bytes) {
      const uint64_t time_to_fill = (plan_.bytes - used) / (kFastestGrowth * plan_.cpus);
      return static_cast<int>(std::max(time_to_fill, kShortestWaitMs));
    }
    // Code may stay just within its limit for long, and each alarm costs it time.
    if (used > used_at_last_alarm_ || Clock::now() > last_alarm_ + kRepeatTime) {
      [[maybe_unused]] const ssize_t unless_full = write(pipe_.get(), "!", 1);
      used_at_last_alarm_ = used;
      last_alarm_ = Clock::now();
    }
    return kShortestWaitMs;
  }

 private:
  static constexpr uint64_t kFastestGrowth = 4 * kMiB;  // For each CPU, in a millisecond.
  static constexpr uint64_t kShortestWaitMs = 5;
  static constexpr Duration kRepeatTime = 250ms;

  const MemoryAlarmPlan& plan_;
  Fd pipe_;
  uint64_t used_at_last_alarm_ = 0;
  Clock::time_point last_alarm_;
};

}  // namespace cloche::jail
