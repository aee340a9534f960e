#include "guest/session/step.h"

#include <csignal>

namespace cloche::guest {
namespace {

constexpr auto kStepSampleInterval = 100ms;
// A step that ends within this time costs one write to the host, and no wake-up before its end.
constexpr auto kStartedDelay = 20ms;

}  // namespace

void Step::start_clock(const Group& group) {
  group_ = &group;
  changes_.emplace(session_.watcher());
  cpu_at_start_us_ = group.cpu_us();
  kills_at_start_ = session_.controller().oom_kills();
  started_at_ = Clock::now();
  next_sample_ = started_at_ + kStepSampleInterval;
  for (const auto stdio : {wire::Stdio::Out, wire::Stdio::Err}) {
    output(stdio).coalesce_until(started_at_ + kStartedDelay);
  }
}

void Step::send_started() {
  if (std::exchange(has_sent_started_, true)) return;
  const Duration ago = group_ == nullptr ? 0s : Clock::now() - started_at_;
  send_reply(wire::Started{static_cast<uint64_t>(ago / 1us), static_cast<uint32_t>(pid())});
}

void Step::enforce_limits(Poller& poller) {
  if (group_ == nullptr || cause_ || is_complete_) return;
  const auto now = Clock::now();
  const auto deadline = started_at_ + timeout_;
  const auto delay_end = std::min(deadline, started_at_ + kStartedDelay);
  if (now < delay_end) return poller.wake_at(delay_end);
  send_started();
  if (now >= deadline) return halt_for(wire::Ending::Timeout);
  if (now >= next_sample_) {
    next_sample_ = now + kStepSampleInterval;
    memory_peak_kb_ = std::max(memory_peak_kb_, session_.controller().memory_kb());
    if (cpu_limit_us_ != 0 && group_->cpu_us() - cpu_at_start_us_ >= cpu_limit_us_) {
      return halt_for(wire::Ending::CpuLimit);
    }
  }
  poller.wake_at(std::min(deadline, next_sample_));
}

void Step::stop(int /*signal*/) { halt_for(wire::Ending::Cancelled); }

void Step::halt_for(wire::Ending cause) {
  if (cause_ || is_complete_) return;
  cause_ = cause;
  begin_halt();
}

void Step::begin_halt() {
  if (!std::exchange(is_halting_, true)) session_.count_halting(+1);
  halt();
}

void Step::complete(wire::Exited exited, wire::Loss loss) {
  wire::Report report{.loss = loss};
  if (is_halting_) session_.count_halting(-1);
  send_started();
  if (group_ != nullptr) {
    exited.cpu_us = group_->cpu_us() - cpu_at_start_us_;
    exited.memory_peak_kb = std::max(exited.memory_peak_kb, memory_peak_kb_);
    report.others_killed = session_.controller().oom_kills() > kills_at_start_;
  }
  // A shell exits with 128 + SIGKILL when its child was killed.
  const int killed = exited.ending == wire::Ending::Signaled ? SIGKILL : 128 + SIGKILL;
  if (report.others_killed && exited.code == killed && !cause_) {
    cause_ = wire::Ending::OutOfMemory;
    report.others_killed = false;
    exited.memory_peak_kb = session_.controller().limits().memory_mb * kKiB;
  }
  exited.ending = cause_.value_or(exited.ending);
  send_reply(exited);
  cut_off_outputs();
  if (changes_) changes_->report(report);
  changes_.reset();
  send_reply(report);
  is_complete_ = true;
}

}  // namespace cloche::guest
