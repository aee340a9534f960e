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
    if (plan_.statistics.empty()) return Clock::time_point::max();
    if (Clock::now() >= due_) due_ = Clock::now() + look();
    return due_;
  }

  // True if the loan must be called in, and the memory has not been freed.
  [[nodiscard]] bool is_overdrawn() const { return is_overdrawn_; }

 private:
  // Other guards may be lending too, so each stops when the host is down to an eighth.
  static bool host_can_lend() {
    const std::string lines = read_if_present("/proc/meminfo", kKiB);
    return numeric_field(lines, "MemAvailable:") > numeric_field(lines, "MemTotal:") / 8;
  }

  void manage_loan(uint64_t used) {
    const bool is_needed = used > plan_.bytes + kExcessForLoan;
    if (is_needed && lent_until_) {
      is_overdrawn_ = Clock::now() > *lent_until_ || !host_can_lend();
    } else if (is_needed ? host_can_lend() : lent_until_.has_value()) {
      lent_until_ = is_needed ? std::optional(Clock::now() + kLoanTime) : std::nullopt;
      try {
        apply_settings(is_needed ? plan_.with_loan : plan_.without_loan);
      } catch (const Error&) {
        is_overdrawn_ = !is_needed;
      }
    }
  }

  Duration look() {
    const uint64_t used = numeric_field(read_if_present(plan_.statistics), "shmem ");
    manage_loan(used);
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
  static constexpr uint64_t kExcessForLoan = 128 * kMiB;
  static constexpr Duration kLoanTime = 30s;
  static constexpr Duration kShortestWait = 5ms;
  static constexpr Duration kRepeatTime = 250ms;

  const MemoryAlarmPlan& plan_;
  Fd pipe_;
  uint64_t used_at_last_alarm_ = 0;
  Clock::time_point last_alarm_, due_;
  std::optional<Clock::time_point> lent_until_;
  bool is_overdrawn_ = false;
};

}  // namespace cloche::jail
