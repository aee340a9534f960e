#include "guest/program.h"

#include <csignal>

#include "base/process_status.h"

namespace cloche::guest {
namespace {

using wire::Ending;

constexpr auto kSampleInterval = 100ms;
constexpr auto kFlushTime = 200ms;
constexpr auto kLingerRound = 125ms;
constexpr auto kShortestLinger = 250ms;
constexpr auto kLongestLinger = 3s;
constexpr uint64_t kIdleCpuUs = 2'000;  // In a round.
constexpr auto kRecheckInterval = 5ms;

// On a busy host, one that is at work may get no CPU for a whole round.
bool wants_cpu(const Group& group) {
  return std::ranges::any_of(
      group.members(), [](pid_t pid) { return std::ranges::any_of(threads_of(pid), is_runnable); });
}

}  // namespace

Program::Program(wire::Mux& mux, const wire::Run& order, Interpreter interpreter, Cage& cage)
    : Job(mux, order.job, std::move(interpreter.process)),
      cage_(cage),
      interpreter_(std::move(interpreter)),
      timeout_(std::chrono::microseconds(order.timeout_us)) {
  enter(Phase::Starting, std::chrono::seconds(wire::kStartAllowanceSeconds));
  // A prepared Python has nothing more to do before the code, so there is no sign to wait for.
  if (interpreter_.finished && order.language == wire::Language::Python) {
    start_clock(interpreter_.idle_cpu_us);
  }
}

void Program::enter(Phase phase, Duration at_most) {
  phase_ = phase;
  phase_ends_ = at_most == Duration::max() ? Clock::time_point::max() : Clock::now() + at_most;
}

void Program::advance(Poller& poller) {
  const auto is_due = [&](Phase phase) { return phase_ == phase && Clock::now() >= phase_ends_; };
  if (is_due(Phase::Starting)) start_clock(cage_.all().cpu_us());
  if (is_due(Phase::Running)) end(Ending::Timeout);
  if (phase_ == Phase::Running && Clock::now() >= next_sample_) sample();
  if (is_due(Phase::Stopping)) {
    cage_.kill_all();
    enter(Phase::Dying);
  }
  if (phase_ == Phase::Lingering || phase_ == Phase::Sweeping) wind_up();

  if (phase_ == Phase::Starting) {
    poller.watch(interpreter_.from_runner.get(), POLLIN, [this] {
      if (phase_ == Phase::Starting && read_some(interpreter_.from_runner.get()) == "")
        start_clock(cage_.all().cpu_us());
    });
  }
  if (phase_ == Phase::Running) poller.wake_at(next_sample_);
  if (phase_ == Phase::Sweeping) poller.wake_at(Clock::now() + kRecheckInterval);
  poller.wake_at(phase_ends_);
  Job::advance(poller);
}

void Program::start_clock(uint64_t cpu_us) {
  cpu_at_start_us_ = cpu_us;
  // For a short program the kernel's own peak is enough.
  next_sample_ = Clock::now() + 4 * kSampleInterval;
  tell(wire::Started{});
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
  memory_peak_kb_ = std::max(memory_peak_kb_, cage_.memory_kb());
  if (cpu_limit_us_ != 0 && cage_.all().cpu_us() - cpu_at_start_us_ >= cpu_limit_us_) {
    end(Ending::CpuLimit);
  }
}

void Program::end(Ending cause) {
  cause_ = cause;
  cage_.unthrottle();
  // Only Python holds output back. Its runner flushes at this signal, and then kills itself.
  const bool may_flush = interpreter_.language == wire::Language::Python;
  if (may_flush) kill(pid(), SIGRTMAX);
  enter(Phase::Stopping, may_flush ? kFlushTime : 0ms);
}

void Program::ended(const Death& death) {
  Job::ended(death);
  if (phase_ == Phase::Starting) start_clock(cage_.all().cpu_us());
  wire::Exited exited = exit_of(death);
  const bool killed = exited.ending == Ending::Signaled && exited.code == SIGKILL;
  if (!cause_ && (killed || !cage_.kills_all_at_once()) && cage_.oom_kills() > 0) {
    exited = {.ending = Ending::Signaled, .code = SIGKILL};
    cause_ = Ending::OutOfMemory;
    memory_peak_kb_ = cage_.limits().memory_mb * kKiB;
  } else {
    memory_peak_kb_ = std::max<uint64_t>(memory_peak_kb_, death.usage.ru_maxrss);
  }
  exited.ending = cause_.value_or(exited.ending);
  cpu_at_round_us_ = cage_.all().cpu_us();
  exited.cpu_us = cpu_at_round_us_ - cpu_at_start_us_;
  exited.memory_peak_kb = memory_peak_kb_;
  tell(exited);
  enter(Phase::Lingering, kLingerRound);
}

void Program::stopped(const Death& so_far) {
  if (!interpreter_.finished || status_of(interpreter_.finished.get()).st_size == 0) return;
  is_alone_ = outputs_closed() && cage_.has_one_task();
  if (!is_alone_) kill(pid(), SIGKILL);  // The others may be waiting for it to go.
  ended({.pid = so_far.pid, .status = 0, .usage = so_far.usage});
}

void Program::wind_up() {
  if (is_alone_ || cage_.all().is_empty()) {
    report();
  } else if (phase_ == Phase::Lingering) {
    linger();
  }
}

// Children that hold the output open may finish their work, as the `sort` in `exec > >(sort)` must.
// Those that only wait, as in `sleep 300 &`, hold nothing up.
void Program::linger() {
  if (cause_ || outputs_closed()) return sweep(false);
  if (bytes_since_end() > wire::kLateOutputBytes) return sweep(true);
  if (Clock::now() < phase_ends_) return;
  const uint64_t before = std::exchange(cpu_at_round_us_, cage_.all().cpu_us());
  const bool is_busy =
      is_held_back() || cpu_at_round_us_ - before > kIdleCpuUs || wants_cpu(cage_.all());
  // On a busy host a round ends late, and the host will not wait for ever.
  if (!is_held_back()) lingered_ += kLingerRound + (Clock::now() - phase_ends_);
  if (!is_busy && lingered_ >= kShortestLinger) return sweep(false);
  if (lingered_ >= kLongestLinger || Clock::now() >= deadline_) return sweep(is_busy);
  enter(Phase::Lingering, kLingerRound);
}

void Program::sweep(bool cut_short) {
  cut_short_ = cut_short;
  cage_.kill_all();
  enter(Phase::Sweeping);
}

void Program::report() {
  wire::Report report{.cut_short = cut_short_};
  interpreter_.survey.report_changes(report);
  tell(report);
  outlet(wire::Stdio::Notes).attach(interpreter_.notes.get());
  outlet(wire::Stdio::Notes).cut_off();
  enter(Phase::Reported);
}

bool Program::is_over() const { return phase_ == Phase::Reported && Job::is_over(); }

}  // namespace cloche::guest
