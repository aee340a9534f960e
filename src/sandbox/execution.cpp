#include "sandbox/execution.h"

#include <cstring>

#include "base/text_file.h"
#include "sandbox/notes.h"

namespace cloche {
namespace {

using wire::Stdio;

constexpr Duration kStartTime = std::chrono::seconds(wire::kStartAllowanceSeconds) + 15s;
constexpr Duration kCpuCheckInterval = 100ms;
constexpr Duration kReportTimeout = 15s;
constexpr Duration kGraceStep = 500ms;
constexpr Duration kMostGrace = 10s;

class Execution {
 public:
  Execution(wire::Job& job, const ExecSpec& exec, Streams& streams, Result& result,
            Supervision supervision)
      : job_(job),
        exec_(exec),
        streams_(streams),
        result_(result),
        supervision_(std::move(supervision)) {}

  Task<bool> run() {
    streams_.report_start();
    auto outcome = both(read_reports(), both(drain(Stdio::Out, result_.out),  //
                                             drain(Stdio::Err, result_.err)));
    auto watchdogs = either(enforce_deadline(), feed());
    if (exec_.limits.cpu_seconds) watchdogs = either(std::move(watchdogs), watch_cpu());
    if (Cases* cases = streams_.cases())
      watchdogs = either(std::move(watchdogs), kill_if_unwanted(*cases));
    if (supervision_.cpu_wait != nullptr)
      watchdogs = either(std::move(watchdogs), extend_for_cpu_waits());
    const bool in_time = co_await race(std::move(outcome), std::move(watchdogs));
    const Duration waited = std::min(waited_, result_.timing.execute);
    result_.timing.execute -= waited;
    result_.timing.queue += waited;
    if (result_.status == Status::Timeout && in_seconds(delivery_time_) > exec_.timeout / 4) {
      result_.warn(WarningCode::OutputReadSlowly,
                   "the output was read slowly, which may have held the code up; read it faster");
    }
    co_return in_time;
  }

 private:
  Task<> feed() {
    while (true) {
      const std::string bytes = co_await streams_.read_input();
      if (bytes.empty()) break;
      const bool wanted = co_await job_.write(bytes);
      if (!wanted) break;
    }
    job_.finish_input();
    co_await forever();
  }

  [[nodiscard]] Duration host_cpu() const {
    if (supervision_.is_restored) return Duration::max();
    return std::max<Duration>(supervision_.host_cpu(), 0s);
  }

  Task<> watch_cpu() {
    const Duration limit = from_seconds(exec_.limits.cpu_seconds.value_or(0));
    while (host_cpu() < limit) co_await job_.elapse(kCpuCheckInterval);
    job_.limit_cpu(limit);
    co_await forever();
  }

  Task<> kill_if_unwanted(Cases& cases) {
    co_await cases.until_case_is_unwanted();
    job_.stop();
    co_await forever();
  }

  Task<> extend_for_cpu_waits() {
    CpuWait& wait = *supervision_.cpu_wait;
    for (Duration seen = wait.total; !exited_.is_set(); seen = wait.total) {
      co_await wait.grown.until([&] { return wait.total > seen; });
      if (!has_started_ || exited_.is_set()) continue;
      job_.postpone(wait.total - seen);
      waited_ += wait.total - seen;
    }
    co_await forever();
  }

  Task<> drain(Stdio stdio, Capture& capture) {
    while (true) {
      const std::string bytes = co_await job_.read(stdio);
      if (bytes.empty()) co_return;
      if (exited_.is_set()) late_bytes_ += bytes.size();
      if (late_bytes_ > 2 * wire::kLateOutputBytes)
        wire::violation("endless output after its code had ended");
      capture.append(bytes);
      const Stopwatch delivering(delivery_time_);
      ++deliveries_;
      co_await streams_.write_output(stdio, bytes);
      --deliveries_;
    }
  }

  Task<> read_reports() {
    co_await exited_.wait();
    auto report = co_await job_.expect<wire::Report>();
    result_.changed_files = std::move(report.changed_files);
    if (report.cut_short) {
      result_.warn(
          WarningCode::BackgroundKilled,
          "background processes were killed while still at work, so output may be missing; wait "
          "for them in the code");
    }
    if (report.more_files)
      result_.warn(WarningCode::ChangedFilesIncomplete,
                   "changed_files is incomplete: there are too many files");
    if (report.others_killed) {
      result_.warn(WarningCode::ProcessOutOfMemory,
                   "a process was killed for want of memory: the session's limit is ",
                   supervision_.memory_mb, " MB (memory_mb)");
    }
    if (result_.state == InterpreterState::Kept && report.loss != wire::Loss::None) {
      result_.state = InterpreterState::Lost;
      result_.loss = report.loss;
      if (report.loss == wire::Loss::BeforeCell) {
        result_.warn(WarningCode::InterpreterRestarted,
                     "the interpreter had died since its last cell, so this one ran in a new one");
      }
    }

    NoteReader notes(result_, exec_.max_display_bytes);
    for (bool goes_on = true; goes_on;) {
      const std::string bytes = co_await job_.read(Stdio::Notes);
      goes_on = !bytes.empty() && notes.feed(bytes);
    }
  }

  // Returns only if the guest ignores the deadline.
  Task<> enforce_deadline() {
    const auto started = co_await job_.expect_within<wire::Started>(kStartTime);
    if (!started) {
      fail(Fault::GuestFailure, "the sandbox did not start the code in ", kStartTime / 1s, " s");
    }
    has_started_ = true;
    if (started->pid != 0) streams_.report_pid(started->pid);
    if (supervision_.started != nullptr) supervision_.started->set();
    const auto exited = co_await await_exit();
    result_.timing.execute += std::min<uint64_t>(started->ago_us, 1'000'000) * 1us;
    record_exit(exited.value_or(wire::Exited{.ending = wire::Ending::Timeout}), exec_,
                supervision_.memory_mb, result_);
    result_.cpu = std::min(result_.cpu, host_cpu());  // Each count can only be too high.
    if (!exited) co_return;
    exited_.set();
    if (supervision_.exited != nullptr) supervision_.exited->set();

    // Time that the front end spends on the output does not count against the guest.
    constexpr Duration kTick = 100ms;
    for (Duration left = kReportTimeout; left > 0s; left -= deliveries_ == 0 ? kTick : 0s) {
      co_await job_.elapse(kTick);
    }
    fail(Fault::GuestFailure, "the sandbox did not finish after its code had ended");
  }

  Task<std::optional<wire::Exited>> await_exit() {
    const Stopwatch running(result_.timing.execute);
    const Duration limit = from_seconds(exec_.timeout);
    auto exited = co_await job_.expect_within<wire::Exited>(limit + supervision_.overtime);
    for (Duration given{}; !exited && given < waited_;) {
      const Duration more = waited_ - std::exchange(given, waited_);
      exited = co_await job_.expect_within<wire::Exited>(more);
    }
    // The answer may be about to come. This process may have been stopped, as by Ctrl-Z, or a guest
    // that still uses CPU may be ending hundreds of processes.
    for (Duration left = kMostGrace; !exited && left > 0s; left -= kGraceStep) {
      const Duration cpu_before = supervision_.host_cpu();
      exited = co_await job_.expect_within<wire::Exited>(kGraceStep);
      if (supervision_.host_cpu() - cpu_before < kGraceStep / 50) break;
    }
    co_return exited;
  }

  wire::Job& job_;
  const ExecSpec& exec_;
  Streams& streams_;
  Result& result_;
  Supervision supervision_;
  Duration waited_{};  // For a CPU.
  bool has_started_ = false;
  Latch exited_;
  uint64_t late_bytes_ = 0;
  Duration delivery_time_{};
  int deliveries_ = 0;  // Writes to the front end that are under way.
};

}  // namespace

void record_exit(const wire::Exited& exited, const ExecSpec& exec, int64_t memory_mb,
                 Result& result) {
  const auto set = [&](Status status, int exit_code, std::string reason) {
    result.status = status;
    result.exit_code = exit_code;
    result.reason = std::move(reason);
  };
  if (exited.ending == wire::Ending::Signaled) {
    const char* name = sigabbrev_np(exited.code);
    set(Status::Signaled, 128 + (exited.code % 128),
        cat("killed by signal ", int{exited.code}, name != nullptr ? cat(" (SIG", name, ')') : ""));
  } else if (exited.ending == wire::Ending::Timeout) {
    set(Status::Timeout, 124, cat("timed out: the limit is ", exec.timeout, " s (timeout)"));
  } else if (exited.ending == wire::Ending::CpuLimit) {
    set(Status::CpuLimit, 124, cpu_limit_reason(exec.limits.cpu_seconds.value_or(0)));
  } else if (exited.ending == wire::Ending::OutOfMemory) {
    set(Status::OutOfMemory, 137, memory_limit_reason(memory_mb));
  } else if (exited.ending == wire::Ending::Cancelled) {
    result.cancel();
  } else {
    set(Status::Exited, exited.code, "");
  }
  result.cpu = std::chrono::microseconds(std::min<uint64_t>(exited.cpu_us, INT64_MAX / 1000));
  result.memory_peak_kb = exited.memory_peak_kb;
}

// Bash alone would take a byte-order mark or Windows line ends for part of a command. A carriage
// return stays if the first line has none, since it is then likely to be data.
std::string code_to_run(Language language, const ExecSpec& exec) {
  std::string code(without_bom(exec.code));
  const bool is_windows = code.substr(0, code.find('\n')).ends_with('\r');
  return language == Language::Shell && is_windows ? without_carriage_returns(code) : code;
}

std::vector<std::string> environment_of(const ExecSpec& exec) {
  std::vector<std::string> entries;
  entries.reserve(exec.env_vars.size());
  for (const auto& [name, value] : exec.env_vars) entries.push_back(cat(name, '=', value));
  return entries;
}

Task<bool> supervise(wire::Job& job, const ExecSpec& exec, Streams& streams, Result& result,
                     Supervision supervision) {
  Execution execution(job, exec, streams, result, std::move(supervision));
  co_return co_await execution.run();
}

Task<bool> execute(wire::Link& link, Language language, const ExecSpec& exec, Streams& streams,
                   Result& result, Supervision supervision) {
  wire::Run message{.language = language,
                    .code = code_to_run(language, exec),
                    .args = exec.args,
                    .mode = exec.mode};
  wire::Job job(link, with_limits(std::move(message), exec));
  const bool in_time = co_await supervise(job, exec, streams, result, std::move(supervision));
  // A runner also notes an exception that a handler or a limit then overtook.
  const bool has_failed =
      !result.ok() && (result.status == Status::Exited || result.status == Status::Signaled);
  if (!has_failed) result.exception = {};
  co_return in_time;
}

}  // namespace cloche
