#include "guest/exec/program.h"

#include <csignal>

#include "base/process_status.h"
#include "guest/judge/fork_server.h"

namespace cloche::guest {
namespace {

using wire::Ending;

constexpr auto kSampleInterval = 100ms;
constexpr auto kFlushTime = 200ms;
constexpr auto kDrainInterval = 125ms;
constexpr auto kShortestDrain = 250ms;
constexpr auto kLongestDrain = 3s;
constexpr uint64_t kIdleCpuUs = 2'000;  // Per drain interval.
constexpr auto kRecheckInterval = 5ms;

// On a busy host, a working process may get no CPU time for a whole drain interval.
bool has_runnable_thread(const Group& group) {
  return std::ranges::any_of(
      group.members(), [](pid_t pid) { return std::ranges::any_of(threads_of(pid), is_runnable); });
}

}  // namespace

Program::Program(wire::Mux& mux, const wire::Run& message, Interpreter interpreter,
                 ResourceController& controller)
    : Job(mux, message.job, std::move(interpreter.process)),
      controller_(controller),
      interpreter_(std::move(interpreter)),
      timeout_(std::chrono::microseconds(message.timeout_us)),
      is_case_(message.mode.is_case) {
  enter(Phase::Starting, std::chrono::seconds(wire::kStartAllowanceSeconds));
  if (interpreter_.is_running) start_clock(interpreter_.idle_cpu_us);
}

void Program::enter(Phase phase, Duration at_most) {
  phase_ = phase;
  phase_ends_ = at_most == Duration::max() ? Clock::time_point::max() : Clock::now() + at_most;
}

void Program::advance(Poller& poller) {
  const auto is_due = [&](Phase phase) { return phase_ == phase && Clock::now() >= phase_ends_; };
  if (is_due(Phase::Starting)) start_clock(controller_.all().cpu_us());
  if (is_due(Phase::Running)) end(Ending::Timeout);
  if (phase_ == Phase::Running && Clock::now() >= next_sample_) sample();
  if (is_due(Phase::Stopping)) {
    controller_.kill_all();
    enter(Phase::Killed);
  }
  if (phase_ == Phase::Draining || phase_ == Phase::KillingChildren) advance_after_exit();

  if (phase_ == Phase::Starting) {
    poller.watch(interpreter_.from_runner.get(), POLLIN, [this] {
      if (phase_ == Phase::Starting && read_some(interpreter_.from_runner.get()) == "")
        start_clock(controller_.all().cpu_us());
    });
  }
  if (interpreter_.fork_server && awaits(pid()))
    poller.watch(interpreter_.fork_server.get(), POLLIN, [this] { read_fork_server(); });
  if (phase_ == Phase::Running) poller.wake_at(next_sample_);
  if (phase_ == Phase::KillingChildren) poller.wake_at(Clock::now() + kRecheckInterval);
  poller.wake_at(phase_ends_);
  Job::advance(poller);
}

void Program::start_clock(uint64_t cpu_us) {
  cpu_at_start_us_ = cpu_us;
  // For a short program the kernel's own peak is enough.
  next_sample_ = Clock::now() + 4 * kSampleInterval;
  send_reply(wire::Started{});
  enter(Phase::Running, timeout_);
  deadline_ = phase_ends_;
}

void Program::limit_cpu(uint64_t limit_us) {
  cpu_limit_us_ = limit_us;
  next_sample_ = Clock::now();
}

void Program::postpone(Duration by) {
  if (phase_ == Phase::Running) deadline_ = phase_ends_ += by;
}

void Program::sample() {
  next_sample_ = Clock::now() + kSampleInterval;
  memory_peak_kb_ = std::max(memory_peak_kb_, controller_.memory_kb());
  if (cpu_limit_us_ != 0 && controller_.all().cpu_us() - cpu_at_start_us_ >= cpu_limit_us_) {
    end(Ending::CpuLimit);
  }
}

// If the server has died, its child is now the agent's, unless the server had just reaped it.
void Program::read_fork_server() {
  if (!awaits(pid())) return;
  if (const auto result = read_fork_result(interpreter_.fork_server.get(), pid())) {
    is_only_process_ = controller_.count_tasks() == 1;
    return ended(*result);
  }
  interpreter_.fork_server.close();
  if (kill(pid(), 0) < 0) ended({.pid = pid(), .status = SIGKILL});
}

void Program::end(Ending cause) {
  cause_ = cause;
  controller_.unthrottle();
  // Only Python buffers output. Its runner flushes on this signal, and then kills itself.
  const bool may_flush = interpreter_.language == wire::Language::Python;
  if (may_flush) kill(pid(), SIGRTMAX);
  enter(Phase::Stopping, may_flush ? kFlushTime : 0ms);
}

void Program::ended(const WaitResult& result) {
  Job::ended(result);
  if (phase_ == Phase::Starting) start_clock(controller_.all().cpu_us());
  wire::Exited exited = to_exited(result);
  const bool killed = exited.ending == Ending::Signaled && exited.code == SIGKILL;
  if (!cause_ && (killed || !controller_.oom_kills_whole_group()) && controller_.oom_kills() > 0) {
    exited = {.ending = Ending::Signaled, .code = SIGKILL};
    cause_ = Ending::OutOfMemory;
    memory_peak_kb_ = controller_.limits().memory_mb * kKiB;
  } else {
    memory_peak_kb_ = std::max<uint64_t>(memory_peak_kb_, result.usage.ru_maxrss);
  }
  exited.ending = cause_.value_or(exited.ending);
  cpu_at_last_check_us_ = controller_.all().cpu_us();
  exited.cpu_us = cpu_at_last_check_us_ - cpu_at_start_us_;
  exited.memory_peak_kb = memory_peak_kb_;
  send_reply(exited);
  enter(Phase::Draining, kDrainInterval);
}

void Program::stopped(const WaitResult& result) {
  if (!interpreter_.finished || status_of(interpreter_.finished.get()).st_size == 0) return;
  is_only_process_ = outputs_closed() && controller_.count_tasks() == 1;
  if (!is_only_process_) kill(pid(), SIGKILL);  // Other processes may be waiting for it to exit.
  ended({.pid = result.pid, .status = 0, .usage = result.usage});
}

void Program::advance_after_exit() {
  if (is_only_process_ || controller_.all().is_empty()) {
    report();
  } else if (phase_ == Phase::Draining) {
    drain_children();
  } else {
    controller_.kill_all();  // Under gVisor, a child that was being forked may have been missed.
  }
}

// Children that hold the output open may finish their work, as the `sort` in `exec > >(sort)` must.
// Idle children, as in `sleep 300 &`, do not delay the result.
void Program::drain_children() {
  if (cause_ || is_case_ || outputs_closed()) return kill_children(false);
  if (bytes_since_end() > wire::kLateOutputBytes) return kill_children(true);
  if (Clock::now() < phase_ends_) return;
  const uint64_t before = std::exchange(cpu_at_last_check_us_, controller_.all().cpu_us());
  const bool has_written =
      std::exchange(bytes_at_last_check_, bytes_since_end()) < bytes_since_end();
  const bool is_busy = has_written || is_backpressured() ||
                       cpu_at_last_check_us_ - before > kIdleCpuUs ||
                       has_runnable_thread(controller_.all());
  // Count the real time: on a busy host an interval ends late, and the host has its own deadline.
  if (!is_backpressured()) drain_time_ += kDrainInterval + (Clock::now() - phase_ends_);
  if (!is_busy && drain_time_ >= kShortestDrain) return kill_children(false);
  if (drain_time_ >= kLongestDrain || Clock::now() >= deadline_) return kill_children(is_busy);
  enter(Phase::Draining, kDrainInterval);
}

void Program::kill_children(bool cut_short) {
  cut_short_ = cut_short;
  controller_.kill_all();
  enter(Phase::KillingChildren);
}

void Program::report() {
  wire::Report report{.cut_short = cut_short_};
  interpreter_.scanner.report_changes(report);
  send_reply(report);
  output(wire::Stdio::Notes).attach(interpreter_.notes.get());
  output(wire::Stdio::Notes).cut_off();
  enter(Phase::Reported);
}

bool Program::is_over() const { return phase_ == Phase::Reported && Job::is_over(); }

}  // namespace cloche::guest
