#include "jail/helper/idle_suspender.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include "base/process_status.h"

namespace cloche::jail {
namespace {

constexpr Duration kIdleTime = 500ms;
constexpr Duration kGlance = 5ms;
// A timer fires at most this late, which grows with the time that the code has been idle.
constexpr Duration kShortestStop = 50ms;
constexpr Duration kLongestStop = 500ms;
constexpr int kIdleTimePerStop = 20;

Duration total_cpu_of(const std::vector<pid_t>& pids) {
  Duration sum{};
  for (const pid_t pid : pids) sum += cpu_time_of(pid);
  return sum;
}

}  // namespace

void IdleSuspender::start(std::vector<pid_t> daemons) {
  daemons_ = std::move(daemons);
  wake();
}

// Their pids stay theirs until their parent reaps them, and that ends the jail.
void IdleSuspender::signal(int number) const {
  for (const pid_t pid : daemons_) kill(pid, number);
}

void IdleSuspender::wake() {
  if (daemons_.empty()) return;
  if (std::exchange(state_, State::Awake) == State::Stopped) signal(SIGCONT);
  idle_since_ = Clock::now();
  due_ = idle_since_ + kIdleTime;
}

void IdleSuspender::set_allowed(bool is_allowed) {
  is_allowed_ = is_allowed;
  wake();
}

void IdleSuspender::stop() {
  signal(SIGSTOP);
  state_ = State::Stopped;
  const Duration stop_time = (Clock::now() - idle_since_) / kIdleTimePerStop;
  due_ = Clock::now() + std::clamp(stop_time, kShortestStop, kLongestStop);
}

// In a long system call, only the kernel works.
bool IdleSuspender::has_been_idle() {
  workers_.clear();
  for (const pid_t pid : daemons_)
    std::ranges::copy(children_of(pid), std::back_inserter(workers_));
  const Duration workers_before = std::exchange(workers_cpu_, total_cpu_of(workers_));
  const Duration daemons_before = std::exchange(daemons_cpu_, total_cpu_of(daemons_));
  return workers_cpu_ == workers_before && daemons_cpu_ - daemons_before < kIdleTime / 4;
}

Clock::time_point IdleSuspender::advance() {
  if (Clock::now() < due_) return due_;
  if (state_ == State::Stopped) {
    signal(SIGCONT);
    state_ = State::Glancing;
    due_ = Clock::now() + kGlance;
  } else {
    const bool is_idle =
        state_ == State::Glancing ? total_cpu_of(workers_) == workers_cpu_ : has_been_idle();
    if (is_idle && is_allowed_)
      stop();
    else
      wake();
  }
  return due_;
}

}  // namespace cloche::jail
