#include "guest/program.h"

#include <csignal>

namespace cloche::guest {
namespace {

using wire::Ending;

constexpr auto kSampleInterval = 100ms;
constexpr auto kFlushTime = 200ms;
// As for the `tee` in `exec > >(tee log)`. A child that keeps the pipes open costs no more.
constexpr auto kLingerTime = 250ms;
constexpr auto kRecheckInterval = 5ms;

}  // namespace

Program::Program(wire::Mux& mux, const wire::Run& order, Survey survey, Interpreter interpreter,
                 const Cage& cage)
    : Job(mux, order.job, std::move(interpreter.process)),
      cage_(cage),
      survey_(std::move(survey)),
      interpreter_(std::move(interpreter)),
      timeout_(std::chrono::microseconds(order.timeout_us)),
      cpu_limit_us_(order.cpu_limit_us) {
  enter(Phase::Starting, std::chrono::seconds(wire::kStartAllowanceSeconds));
}

void Program::enter(Phase phase, Duration at_most) {
  phase_ = phase;
  phase_ends_ = at_most == Duration::max() ? Clock::time_point::max() : Clock::now() + at_most;
}

void Program::advance(Poller& poller) {
  const auto is_due = [&](Phase phase) { return phase_ == phase && Clock::now() >= phase_ends_; };
  if (is_due(Phase::Starting)) start_clock();
  if (is_due(Phase::Running)) stop(Ending::Timeout);
  if (phase_ == Phase::Running && Clock::now() >= next_sample_) sample();
  if (is_due(Phase::Stopping)) {
    cage_.kill_all();
    enter(Phase::Dying);
  }
  if (phase_ == Phase::Lingering || phase_ == Phase::Sweeping) wind_up();

  if (phase_ == Phase::Starting) {
    poller.watch(interpreter_.control.get(), POLLIN, [this] {
      if (phase_ == Phase::Starting && read_some(interpreter_.control.get()) == "") start_clock();
    });
  }
  if (phase_ == Phase::Running) poller.wake_at(next_sample_);
  if (phase_ == Phase::Sweeping) poller.wake_at(Clock::now() + kRecheckInterval);
  poller.wake_at(phase_ends_);
  Job::advance(poller);
}

void Program::start_clock() {
  cpu_at_start_us_ = cage_.cpu_us();
  next_sample_ = Clock::now() + kSampleInterval;
  send(mux(), wire::Started{});
  enter(Phase::Running, timeout_);
}

void Program::sample() {
  next_sample_ = Clock::now() + kSampleInterval;
  memory_peak_kb_ = std::max(memory_peak_kb_, cage_.memory_kb());
  if (cpu_limit_us_ != 0 && cage_.cpu_us() - cpu_at_start_us_ >= cpu_limit_us_) {
    stop(Ending::CpuLimit);
  }
}

void Program::stop(Ending cause) {
  cause_ = cause;
  // Only Python holds output back. Its runner flushes at this signal, and then kills itself.
  const bool may_flush = interpreter_.language == wire::Language::Python;
  if (may_flush) kill(pid(), SIGRTMAX);
  enter(Phase::Stopping, may_flush ? kFlushTime : 0ms);
}

void Program::ended(const Death& death) {
  Job::ended(death);
  if (phase_ == Phase::Starting) start_clock();
  wire::Exited exited = exit_of(death);
  const bool killed = exited.ending == Ending::Signaled && exited.code == SIGKILL;
  if (!cause_ && killed && cage_.oom_kills() > 0) {
    cause_ = Ending::OutOfMemory;
    memory_peak_kb_ = cage_.limits().memory_mb * kKiB;
  } else {
    memory_peak_kb_ = std::max<uint64_t>(memory_peak_kb_, death.usage.ru_maxrss);
  }
  failed_ = !cause_ && exited.code != 0;
  exited.ending = cause_.value_or(exited.ending);
  exited.cpu_us = cage_.cpu_us() - cpu_at_start_us_;
  exited.memory_peak_kb = memory_peak_kb_;
  send(mux(), exited);
  enter(Phase::Lingering, cause_ ? 0ms : kLingerTime);
}

void Program::wind_up() {
  if (cage_.is_empty()) {
    report();
  } else if (phase_ == Phase::Lingering && (Clock::now() >= phase_ends_ || outputs_closed())) {
    cage_.kill_all();
    enter(Phase::Sweeping);
  }
}

void Program::report() {
  wire::Report report;
  if (failed_) report.exception = reported_exception();
  survey_.report_changes(interpreter_.own_files, report);
  send(mux(), report);
  enter(Phase::Reported);
}

bool Program::is_over() const { return phase_ == Phase::Reported && Job::is_over(); }

}  // namespace cloche::guest
