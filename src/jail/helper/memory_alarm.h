// Watches a cgroup's memory for the guard, as MemoryAlarmPlan describes.
#pragma once

#include "base/clock.h"
#include "base/process_status.h"
#include "base/text.h"
#include "jail/plan.h"

namespace cloche::jail {

class MemoryAlarm {
 public:
  MemoryAlarm(const MemoryAlarmPlan& plan, Fd pipe) : plan_(plan), pipe_(std::move(pipe)) {
    set_nonblocking(pipe_.get());
  }

  // Does what is due, and returns when it must be called again.
  Clock::time_point advance() {
    if (plan_.statistics.empty()) return Clock::time_point::max();
    if (Clock::now() >= due_) due_ = Clock::now() + look();
    return due_;
  }

 private:
  Duration look() {
    const uint64_t used = numeric_field(read_if_present(plan_.statistics), "shmem ");
    if (used <= plan_.bytes) {
      const Duration time_to_fill = (plan_.bytes - used) / (kFastestGrowth * plan_.cpus) * 1ms;
      return std::max(time_to_fill, kShortestWait);
    }
    // Code may stay just within its limit for long, and each alarm costs it time.
    if (used > used_at_last_alarm_ || Clock::now() > last_alarm_ + kRepeatTime) {
      [[maybe_unused]] const ssize_t unless_full = write(pipe_.get(), "!", 1);
      used_at_last_alarm_ = used;
      last_alarm_ = Clock::now();
    }
    return kShortestWait;
  }

  static constexpr uint64_t kFastestGrowth = 4 * kMiB;  // For each CPU, in a millisecond.
  static constexpr Duration kShortestWait = 5ms;
  static constexpr Duration kRepeatTime = 250ms;

  const MemoryAlarmPlan& plan_;
  Fd pipe_;
  uint64_t used_at_last_alarm_ = 0;
  Clock::time_point last_alarm_, due_;
};

}  // namespace cloche::jail
