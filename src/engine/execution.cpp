#include "engine/execution.h"

#include <cstring>

#include "base/text_file.h"
#include "engine/notes.h"

namespace cloche {
namespace {

using wire::Stdio;

constexpr Duration kStartTime = std::chrono::seconds(wire::kStartAllowanceSeconds) + 15s;
constexpr Duration kCpuCheckInterval = 100ms;
constexpr Duration kWindUpTime = 15s;
constexpr Duration kGraceStep = 500ms;
constexpr Duration kMostGrace = 10s;

class Execution {
 public:
  Execution(wire::Job& job, const Request& request, Streams& streams, Result& result,
            Oversight oversight)
      : job_(job),
        request_(request),
        streams_(streams),
        result_(result),
        oversight_(std::move(oversight)),
        cpu_before_(oversight_.host_cpu()) {}

  Task<bool> run() {
    auto outcome = both(read_reports(), both(drain(Stdio::Out, result_.out),  //
                                             drain(Stdio::Err, result_.err)));
    auto duties = either(keep_time(), feed());
    if (request_.limits.cpu_seconds) duties = either(std::move(duties), watch_cpu());
    if (oversight_.cpu_wait != nullptr) duties = either(std::move(duties), make_up_for_waits());
    const bool in_time = co_await race(std::move(outcome), std::move(duties));
    const Duration waited = std::min(waited_, result_.timing.execute);
    result_.timing.execute -= waited;
    result_.timing.queue += waited;
    if (result_.status == Status::Timeout && in_seconds(delivery_time_) > request_.timeout / 4) {
      result_.warnings.emplace_back(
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
    if (oversight_.is_restored) return Duration::max();
    return std::max<Duration>(oversight_.host_cpu() - cpu_before_, 0s);
  }

  Task<> watch_cpu() {
    const Duration limit = from_seconds(request_.limits.cpu_seconds.value_or(0));
    while (host_cpu() < limit) co_await job_.elapse(kCpuCheckInterval);
    job_.limit_cpu(limit);
    co_await forever();
  }

  Task<> make_up_for_waits() {
    CpuWait& wait = *oversight_.cpu_wait;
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
      result_.warnings.emplace_back(
          "background processes were killed while still at work, so output may be missing; wait "
          "for them in the code");
    }
    if (report.more_files) result_.warnings.emplace_back(kIncompleteChanges);
    if (report.others_killed) {
      result_.warnings.push_back(
          cat("a process was killed for want of memory: the session's limit is ",
              request_.memory_mb, " MB (memory_mb)"));
    }
    if (result_.state == State::Kept && report.loss != wire::Loss::None) {
      result_.state = State::Lost;
      result_.loss = report.loss;
      if (report.loss == wire::Loss::BeforeCell) {
        result_.warnings.emplace_back(
            "the interpreter had died since its last cell, so this one ran in a new one");
      }
    }

    NoteReader notes(result_, request_.max_display_bytes);
    for (bool goes_on = true; goes_on;) {
      const std::string bytes = co_await job_.read(Stdio::Notes);
      goes_on = !bytes.empty() && notes.feed(bytes);
    }
  }

  // Returns only if the guest ignores the deadline.
  Task<> keep_time() {
    const auto started = co_await job_.expect_within<wire::Started>(kStartTime);
    if (!started) {
      fail(Fault::GuestFailure, "the sandbox did not start the code in ", kStartTime / 1s, " s");
    }
    has_started_ = true;
    if (oversight_.started != nullptr) oversight_.started->set();
    const auto exited = co_await await_exit();
    result_.timing.execute += std::min<uint64_t>(started->ago_us, 1'000'000) * 1us;
    conclude(exited.value_or(wire::Exited{.ending = wire::Ending::Timeout}), request_, result_);
    result_.cpu = std::min(result_.cpu, host_cpu());  // Each can only be too high.
    if (!exited) co_return;
    exited_.set();
    if (oversight_.exited != nullptr) oversight_.exited->set();

    // Time that the front end spends on the output is not the guest's to answer for.
    constexpr Duration kTick = 100ms;
    for (Duration left = kWindUpTime; left > 0s; left -= deliveries_ == 0 ? kTick : 0s) {
      co_await job_.elapse(kTick);
    }
    fail(Fault::GuestFailure, "the sandbox did not finish after its code had ended");
  }

  Task<std::optional<wire::Exited>> await_exit() {
    const Stopwatch running(result_.timing.execute);
    const Duration limit = from_seconds(request_.timeout);
    auto exited = co_await job_.expect_within<wire::Exited>(limit + oversight_.overtime);
    for (Duration given{}; !exited && given < waited_;) {
      const Duration more = waited_ - std::exchange(given, waited_);
      exited = co_await job_.expect_within<wire::Exited>(more);
    }
    // If it was this process that stood still, as after Ctrl-Z, the answer is about to be read. A
    // guest that is still at work may be short of CPU, or have hundreds of processes to end.
    for (Duration left = kMostGrace; !exited && left > 0s; left -= kGraceStep) {
      const Duration cpu_before = oversight_.host_cpu();
      exited = co_await job_.expect_within<wire::Exited>(kGraceStep);
      if (oversight_.host_cpu() - cpu_before < kGraceStep / 50) break;
    }
    co_return exited;
  }

  wire::Job& job_;
  const Request& request_;
  Streams& streams_;
  Result& result_;
  Oversight oversight_;
  Duration cpu_before_;
  Duration waited_{};  // For a CPU.
  bool has_started_ = false;
  Latch exited_;
  uint64_t late_bytes_ = 0;
  Duration delivery_time_{};
  int deliveries_ = 0;  // Writes to the front end that are under way.
};

}  // namespace

void conclude(const wire::Exited& exited, const Request& request, Result& result) {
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
    set(Status::Timeout, 124, cat("timed out: the limit is ", request.timeout, " s (timeout)"));
  } else if (exited.ending == wire::Ending::CpuLimit) {
    set(Status::CpuLimit, 124,
        cat("out of CPU time: the limit is ", request.limits.cpu_seconds.value_or(0),
            " s (cpu_seconds)"));
  } else if (exited.ending == wire::Ending::OutOfMemory) {
    set(Status::OutOfMemory, 137,
        cat("out of memory: the limit is ", request.memory_mb, " MB (memory_mb)"));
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
std::string code_to_run(const Request& request) {
  std::string code(without_bom(request.code));
  const bool is_windows = code.substr(0, code.find('\n')).ends_with('\r');
  return request.language == Language::Shell && is_windows ? without_carriage_returns(code) : code;
}

Task<bool> attend(wire::Job& job, const Request& request, Streams& streams, Result& result,
                  Oversight oversight) {
  Execution execution(job, request, streams, result, std::move(oversight));
  co_return co_await execution.run();
}

Task<bool> execute(wire::Link& link, const Request& request, Streams& streams, Result& result,
                   Oversight oversight) {
  wire::Run order{.language = request.language, .code = code_to_run(request), .args = request.args};
  wire::Job job(link, with_limits(std::move(order), request));
  const bool in_time = co_await attend(job, request, streams, result, std::move(oversight));
  // A runner also notes an exception that a handler or a limit then overtook.
  const bool has_failed =
      !result.ok() && (result.status == Status::Exited || result.status == Status::Signaled);
  if (!has_failed) result.exception = {};
  co_return in_time;
}

}  // namespace cloche
