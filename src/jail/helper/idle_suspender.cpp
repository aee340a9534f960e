#include "jail/helper/idle_suspender.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include "base/process_status.h"

namespace cloche::jail {
namespace {

constexpr Duration kIdleTime = 500ms;
constexpr Duration kProbeTime = 5ms;
// The code's timers fire up to one suspension late. Suspensions grow with the time spent idle.
constexpr Duration kShortestSuspension = 50ms;
constexpr Duration kLongestSuspension = 500ms;
constexpr int kIdleToSuspensionRatio = 20;

Duration total_cpu_of(const std::vector<pid_t>& pids) {
  Duration sum{};
  for (const pid_t pid : pids) sum += cpu_time_of(pid);
  return sum;
}

// gVisor has a child for each address space, and the code's threads are the children of those.
std::vector<pid_t> descendants_of(const std::vector<pid_t>& roots) {
  std::vector<pid_t> tree = roots;
  for (size_t next = 0; next < tree.size(); ++next)
    std::ranges::copy(children_of(tree[next]), std::back_inserter(tree));
  return {tree.begin() + std::ssize(roots), tree.end()};
}

}  // namespace

void IdleSuspender::start(std::vector<pid_t> daemons) {
  daemons_ = std::move(daemons);
  wake();
}

// The pids cannot be reused until the daemons' parent reaps them, and that ends the jail.
void IdleSuspender::signal(int number) const {
  for (const pid_t pid : daemons_) kill(pid, number);
}

void IdleSuspender::wake() {
  if (daemons_.empty()) return;
  if (std::exchange(state_, State::Awake) == State::Suspended) signal(SIGCONT);
  idle_since_ = Clock::now();
  due_ = idle_since_ + kIdleTime;
}

void IdleSuspender::set_allowed(bool is_allowed) {
  is_allowed_ = is_allowed;
  wake();
}

void IdleSuspender::suspend() {
  signal(SIGSTOP);
  state_ = State::Suspended;
  const Duration suspension = (Clock::now() - idle_since_) / kIdleToSuspensionRatio;
  due_ = Clock::now() + std::clamp(suspension, kShortestSuspension, kLongestSuspension);
}

// During a long system call, only gVisor's kernel uses CPU, so its time is checked too.
bool IdleSuspender::has_been_idle() {
  workers_ = descendants_of(daemons_);
  const Duration workers_before = std::exchange(workers_cpu_, total_cpu_of(workers_));
  const Duration daemons_before = std::exchange(daemons_cpu_, total_cpu_of(daemons_));
  return workers_cpu_ == workers_before && daemons_cpu_ - daemons_before < kIdleTime / 4;
}

Clock::time_point IdleSuspender::advance() {
  if (Clock::now() < due_) return due_;
  if (state_ == State::Suspended) {
    signal(SIGCONT);
    state_ = State::Probing;
    due_ = Clock::now() + kProbeTime;
  } else {
    const bool is_idle =
        state_ == State::Probing ? total_cpu_of(workers_) == workers_cpu_ : has_been_idle();
    if (is_idle && is_allowed_)
      suspend();
    else
      wake();
  }
  return due_;
}

}  // namespace cloche::jail
