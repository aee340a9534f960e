#include "guest/session/step.h"

#include <csignal>

namespace cloche::guest {
namespace {

constexpr auto kStepSampleInterval = 100ms;
// A step that ends within this time costs one write to the host, and no wake-up before its end.
constexpr auto kHushTime = 20ms;

}  // namespace

void Step::start_clock(const Group& group) {
  group_ = &group;
  changes_.emplace(session_.watcher());
  cpu_at_start_us_ = group.cpu_us();
  kills_at_start_ = session_.cage().oom_kills();
  began_ = Clock::now();
  next_sample_ = began_ + kStepSampleInterval;
  for (const auto stdio : {wire::Stdio::Out, wire::Stdio::Err}) {
    outlet(stdio).gather_until(began_ + kHushTime);
  }
}

void Step::announce() {
  if (std::exchange(is_announced_, true)) return;
  const Duration ago = group_ == nullptr ? 0s : Clock::now() - began_;
  tell(wire::Started{static_cast<uint64_t>(ago / 1us)});
}

void Step::keep_time(Poller& poller) {
  if (group_ == nullptr || cause_ || is_concluded_) return;
  const auto now = Clock::now();
  const auto deadline = began_ + timeout_;
  const auto hush_end = std::min(deadline, began_ + kHushTime);
  if (now < hush_end) return poller.wake_at(hush_end);
  announce();
  if (now >= deadline) return halt_for(wire::Ending::Timeout);
  if (now >= next_sample_) {
    next_sample_ = now + kStepSampleInterval;
    memory_peak_kb_ = std::max(memory_peak_kb_, session_.cage().memory_kb());
    if (cpu_limit_us_ != 0 && group_->cpu_us() - cpu_at_start_us_ >= cpu_limit_us_) {
      return halt_for(wire::Ending::CpuLimit);
    }
  }
  poller.wake_at(std::min(deadline, next_sample_));
}

void Step::stop(int /*signal*/) { halt_for(wire::Ending::Cancelled); }

void Step::halt_for(wire::Ending cause) {
  if (cause_ || is_concluded_) return;
  cause_ = cause;
  hasten_end();
}

void Step::hasten_end() {
  if (!std::exchange(is_ending_, true)) session_.count_halting(+1);
  halt();
}

void Step::conclude(wire::Exited exited, wire::Loss loss) {
  wire::Report report{.loss = loss};
  if (is_ending_) session_.count_halting(-1);
  announce();
  if (group_ != nullptr) {
    exited.cpu_us = group_->cpu_us() - cpu_at_start_us_;
    exited.memory_peak_kb = std::max(exited.memory_peak_kb, memory_peak_kb_);
    report.others_killed = session_.cage().oom_kills() > kills_at_start_;
  }
  // A shell reports its child's death by SIGKILL in this way.
  const int killed = exited.ending == wire::Ending::Signaled ? SIGKILL : 128 + SIGKILL;
  if (report.others_killed && exited.code == killed && !cause_) {
    cause_ = wire::Ending::OutOfMemory;
    report.others_killed = false;
    exited.memory_peak_kb = session_.cage().limits().memory_mb * kKiB;
  }
  exited.ending = cause_.value_or(exited.ending);
  tell(exited);
  cut_off_outlets();
  if (changes_) changes_->report(report);
  changes_.reset();
  tell(report);
  is_concluded_ = true;
}

}  // namespace cloche::guest
