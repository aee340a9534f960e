// `cloche batch`
#include <unistd.h>

#include "api/json/downloads.h"
#include "api/json/results.h"
#include "api/validation.h"
#include "base/scope_exit.h"
#include "cli/batch/jobs.h"
#include "cli/batch/results.h"
#include "cli/batch/tally.h"
#include "cli/commands.h"
#include "cli/executor/executor.h"
#include "cli/run/plan.h"
#include "cli/run/source.h"
#include "io/task_group.h"
#include "scheduler/admission.h"

namespace cloche::cli {
namespace {

constexpr int kExitSomeErrors = 1;
constexpr uint64_t kMostDownloaded = 64 * kMiB;

// A job's stdin is known in advance, and all of its output goes into its result.
class HeldStreams : public Streams {
 public:
  HeldStreams(const RunSpec& spec, std::string_view input, const Progress& progress)
      : collector(spec, kMostDownloaded, "a batch's 64 MB for each run"),
        input_(input),
        progress_(progress) {}

  DownloadCollector collector;

 private:
  Task<std::string> read_input() override { co_return input_.next(); }
  bool rewind_input() override { return input_.rewind(), true; }
  [[nodiscard]] bool wants_output() const override { return false; }
  wire::ArchiveVisitor& downloads() override { return collector; }
  void report_progress(std::string_view line) override { progress_(printable(line, kKiB)); }

  HeldInput input_;
  const Progress& progress_;
};

RunSpec defaults_for(const Context& context) {
  const Arguments& arguments = context.arguments;
  RunSpec spec = checked_spec(arguments, context.config);
  std::optional<Language> language;
  if (arguments.language)
    spec.sandbox.language = language.emplace(parse_language(*arguments.language));
  if (arguments.program) {
    Source source = load_source({*arguments.program}, language);
    if (source.code.empty()) refuse("--program is empty; give a file that has code");
    spec.exec.code = std::move(source.code);
    spec.sandbox.language = source.language;
    validate(spec, ceilings_for(context.config));
  }
  return spec;
}

Tally::Style style_for(const Arguments& arguments) {
  if (arguments.quiet) return Tally::Style::Quiet;
  const bool shares_screen = arguments.output.value_or("-") == "-" && isatty(STDOUT_FILENO) != 0;
  return isatty(STDERR_FILENO) != 0 && !shares_screen ? Tally::Style::Bar : Tally::Style::Lines;
}

// Nothing ran, or the result is lost, for a reason that has nothing to do with the line.
bool is_server_failure(const Error& error) {
  constexpr std::array kFaults = {Fault::Busy, Fault::QuotaExceeded, Fault::ShuttingDown,
                                  Fault::Unreachable, Fault::ConnectionLost};
  return std::ranges::count(kFaults, error.fault()) > 0;
}

class BatchRun {
 public:
  explicit BatchRun(const Context& context)
      : context_(context),
        defaults_(defaults_for(context)),
        width_(jobs_for(context.arguments, context.config, defaults_, kMostJobs)),
        jobs_(context.arguments.subject, defaults_,
              parse_language(context.arguments.language.value_or("python")),
              ceilings_for(context.config), context.arguments.output.value_or("-")),
        tally_(style_for(context.arguments)),
        progress_([this, show = context.console.progress()](std::string_view line) {
          tally_.clear();
          return show(line);
        }),
        executor_(executor_for(context.config, context.arguments, context.assets, progress_)),
        results_(context.arguments.output) {}

  Task<int> run() {
    co_await executor_->open();
    bool is_whole = false;
    const ScopeExit report([&] { conclude(is_whole); });
    co_await either(feed(), both(running_.run(), both(results_.write_loop(), tally_.show())));
    is_whole = true;
    co_return tally_.has_errors() ? kExitSomeErrors : 0;
  }

 private:
  Task<> feed() {
    for (uint64_t turn = 0;; ++turn) {
      co_await running_.until_fewer_than(width_);
      co_await results_.until_room();
      std::optional<Job> job = co_await jobs_.next();
      if (!job) {
        co_await results_.finish(turn);
        co_return;
      }
      const auto old = co_await results_.find_previous(turn, job->label);
      if (old) {
        co_await check_refusal(*job, *old);
        tally_.count(*old, job->part_done, true);
        continue;
      }
      const double share = share_of(*job);
      while (running_.size() > 0 && load_ + share > 1.001)
        co_await running_.until_fewer_than(running_.size());
      load_ += share;
      running_.start(work(turn, std::move(*job), share));
    }
  }

  // A ceiling or a list of packages may have changed since, here or on the server.
  Task<> check_refusal(const Job& job, const boost::json::object& old) {
    const auto* error = old.contains("error") ? old.at("error").if_object() : nullptr;
    const auto* code = error != nullptr ? error->if_contains("code") : nullptr;
    if (job.error || code == nullptr ||
        (*code != "invalid_request" && *code != "package_not_allowed"))
      co_return;
    try {
      co_await perform(job);
    } catch (const Error& again) {
      if (exit_code_for(again) != kExitUsage) throw;
      co_return;
    }
    refuse("line ", to_text(job.label.at("line")), " was refused when the results were made, and ",
           "the settings now allow it; choose another file, or remove the results from there on");
  }

  // The job's share of the host. A line may ask for more than the options do.
  [[nodiscard]] double share_of(const Job& job) const {
    const size_t fit =
        job.error ? width_ : jobs_for(context_.arguments, context_.config, *job.spec, kMostJobs);
    return 1 / static_cast<double>(fit);
  }

  Task<> work(uint64_t turn, Job job, double share) {
    boost::json::object outcome;
    if (!job.error) {
      try {
        outcome = co_await perform(job);
      } catch (const Error& error) {
        if (is_server_failure(error)) throw;
        job.error = error;
      }
      if (job.error) co_await blame_line_for(*job.error);
    }
    boost::json::object& result = job.label;
    result["id"] = job.id.empty() ? boost::json::value() : boost::json::value(job.id);
    if (!job.problem.is_null()) result["problem"] = job.problem;
    if (job.error) outcome = to_json(*job.error);
    for (auto& member : outcome) result[member.key()] = std::move(member.value());
    results_.put(turn, result);
    has_worked_ = true;
    load_ -= share;
    tally_.count(result, job.part_done, false);
  }

  Task<boost::json::object> perform(const Job& job) {
    if (!job.judged) co_return co_await execute(*job.spec, job.input);
    HeldStreams streams(*job.spec, "", progress_);
    co_return co_await executor_->judge(*job.judged, streams);
  }

  Task<boost::json::object> execute(const RunSpec& spec, std::string_view input) {
    HeldStreams streams(spec, input, progress_);
    Latch never;  // Ctrl-C cancels the task instead, so that the job gets no result.
    boost::json::object result = co_await executor_->run(spec, streams, never, Clock::now());
    if (result.at("status") == "cancelled") throw shutdown_error();
    result["downloads"] = streams.collector.take();
    co_return result;
  }

  // A broken host must not turn the rest of the file into errors. So this throws, and stops the
  // batch, if a trial run without the line's own fields fails too.
  Task<> blame_line_for(const Error& error) {
    if (exit_code_for(error) == kExitUsage && executor_->has_started()) co_return;
    RunSpec trivial = defaults_;
    trivial.exec.code = "\n";
    co_await execute(trivial, "");
  }

  void conclude(bool is_whole) {
    tally_.clear();
    if (is_whole || has_worked_) tally_.summarize();
    if (is_whole || !has_worked_) return;
    progress_(results_.can_resume()
                  ? "not finished; run the same command to go on"
                  : "not finished; only a batch that writes a plain file with -o can resume");
  }

  const Context& context_;
  RunSpec defaults_;
  size_t width_;
  double load_ = 0;
  Jobs jobs_;
  Tally tally_;
  Progress progress_;
  std::unique_ptr<Executor> executor_;
  Results results_;
  TaskGroup running_;
  bool has_worked_ = false;
};

}  // namespace

int batch(const Context& context) {
  BatchRun batch(context);
  Latch stop;
  return run_interruptibly(batch.run(), stop);
}

}  // namespace cloche::cli
