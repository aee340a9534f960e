// Watches a cgroup's memory for the guard, as MemoryAlarmPlan describes.
#pragma once

#include "base/clock.h"
#include "base/error.h"
#include "base/process_status.h"
#include "base/text.h"
#include "jail/helper/stages.h"
#include "jail/plan.h"

namespace cloche::jail {

class MemoryAlarm {
 public:
  MemoryAlarm(const MemoryAlarmPlan& plan, Fd pipe) : plan_(plan), pipe_(std::move(pipe)) {
    set_nonblocking(pipe_.get());
  }

  // Does what is due, and returns when it must be called again.
  Clock::time_point advance() {
    if (plan_.stat_file.empty()) return Clock::time_point::max();
    if (Clock::now() >= due_) due_ = Clock::now() + check_usage();
    return due_;
  }

  // True if the temporary higher limit (the burst) must end, and the memory has not been freed.
  [[nodiscard]] bool is_over_limit() const { return is_over_limit_; }

 private:
  // Other guards may allow bursts too, so each stops when only an eighth of the memory is free.
  static bool host_has_spare_memory() {
    const std::string lines = read_if_present("/proc/meminfo", kKiB);
    return numeric_field(lines, "MemAvailable:") > numeric_field(lines, "MemTotal:") / 8;
  }

  void update_burst(uint64_t used) {
    const bool is_needed = used > plan_.bytes + kExcessForBurst;
    if (is_needed && burst_until_) {
      is_over_limit_ = Clock::now() > *burst_until_ || !host_has_spare_memory();
    } else if (is_needed ? host_has_spare_memory() : burst_until_.has_value()) {
      burst_until_ = is_needed ? std::optional(Clock::now() + kBurstTime) : std::nullopt;
      try {
        apply_settings(is_needed ? plan_.with_burst : plan_.without_burst);
      } catch (const Error&) {
        is_over_limit_ = !is_needed;
      }
    }
  }

  Duration check_usage() {
    const uint64_t used = numeric_field(read_if_present(plan_.stat_file), "shmem ");
    update_burst(used);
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
  static constexpr uint64_t kExcessForBurst = 128 * kMiB;
  static constexpr Duration kBurstTime = 30s;
  static constexpr Duration kShortestWait = 5ms;
  static constexpr Duration kRepeatTime = 250ms;

  const MemoryAlarmPlan& plan_;
  Fd pipe_;
  uint64_t used_at_last_alarm_ = 0;
  Clock::time_point last_alarm_, due_;
  std::optional<Clock::time_point> burst_until_;
  bool is_over_limit_ = false;
};

}  // namespace cloche::jail
