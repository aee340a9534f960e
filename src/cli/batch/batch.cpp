// `cloche batch`
#include <unistd.h>

#include "base/scope_exit.h"
#include "base/task_group.h"
#include "cli/batch/jobs.h"
#include "cli/batch/results.h"
#include "cli/batch/tally.h"
#include "cli/commands.h"
#include "cli/executor.h"
#include "cli/run_plan.h"
#include "cli/source.h"
#include "engine/admission.h"
#include "engine/json.h"
#include "server/downloads.h"

namespace cloche::cli {
namespace {

constexpr int kExitSomeErrors = 1;
constexpr uint64_t kMostDownloaded = 64 * kMiB;

// A job has its stdin beforehand, and all that it gives back is in its result.
class HeldStreams : public Streams {
 public:
  HeldStreams(const Request& request, std::string_view input, const Progress& progress)
      : collector(request, kMostDownloaded, "a batch's 64 MB for each run"),
        input_(input),
        progress_(progress) {}

  server::DownloadCollector collector;

 private:
  Task<std::string> read_input() override {
    const std::string_view piece = input_.substr(offset_, kChunk);
    offset_ += piece.size();
    co_return std::string(piece);
  }
  bool rewind_input() override { return offset_ = 0, true; }
  [[nodiscard]] bool wants_output() const override { return false; }
  wire::ArchiveVisitor& downloads() override { return collector; }
  void report_progress(std::string_view line) override { progress_(printable(line, kKiB)); }

  std::string_view input_;
  size_t offset_ = 0;
  const Progress& progress_;
};

Request defaults_for(const Context& context) {
  const Arguments& arguments = context.arguments;
  Request request = checked_request(arguments, context.config);
  std::optional<Language> language;
  if (arguments.language) request.language = language.emplace(parse_language(*arguments.language));
  if (arguments.program) {
    Source source = load_source({*arguments.program}, language);
    if (source.code.empty()) refuse("--program is empty; give a file that has code");
    request.code = std::move(source.code);
    request.language = source.language;
    validate(request, ceilings_for(context.config));
  }
  return request;
}

Tally::Style style_for(const Arguments& arguments) {
  if (arguments.quiet) return Tally::Style::Quiet;
  const bool shares_screen = arguments.output.value_or("-") == "-" && isatty(STDOUT_FILENO) != 0;
  return isatty(STDERR_FILENO) != 0 && !shares_screen ? Tally::Style::Bar : Tally::Style::Lines;
}

// Nothing ran, or the result is lost, for a reason that has nothing to do with the line.
bool is_servers_trouble(const Error& error) {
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
    co_await either(feed(), both(running_.run(), both(results_.pump(), tally_.show())));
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
      const auto old = co_await results_.recall(turn, job->label);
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
    if (job.flaw || code == nullptr ||
        (*code != "invalid_request" && *code != "package_not_allowed"))
      co_return;
    try {
      co_await execute(*job.request, job.input);
    } catch (const Error& again) {
      if (exit_code_for(again) != kExitUsage) throw;
      co_return;
    }
    refuse("line ", to_text(job.label.at("line")), " was refused when the results were made, and ",
           "the settings now allow it; choose another file, or remove the results from there on");
  }

  // Of the host. A line may ask for more than the options do.
  [[nodiscard]] double share_of(const Job& job) const {
    const size_t fit =
        job.flaw ? width_ : jobs_for(context_.arguments, context_.config, *job.request, kMostJobs);
    return 1 / static_cast<double>(fit);
  }

  Task<> work(uint64_t turn, Job job, double share) {
    boost::json::object outcome;
    if (!job.flaw) {
      try {
        outcome = co_await execute(*job.request, job.input);
      } catch (const Error& error) {
        if (is_servers_trouble(error)) throw;
        job.flaw = error;
      }
      if (job.flaw) co_await blame_line_for(*job.flaw);
    }
    boost::json::object& result = job.label;
    result["id"] = job.id.empty() ? boost::json::value() : boost::json::value(job.id);
    if (job.flaw) outcome = to_json(*job.flaw);
    for (auto& member : outcome) result[member.key()] = std::move(member.value());
    results_.put(turn, result);
    has_worked_ = true;
    load_ -= share;
    tally_.count(result, job.part_done, false);
  }

  Task<boost::json::object> execute(const Request& request, std::string_view input) {
    HeldStreams streams(request, input, progress_);
    Latch never;  // Ctrl-C cancels the task instead, so that the job gets no result.
    boost::json::object result = co_await executor_->run(request, streams, never, Clock::now());
    if (result.at("status") == "cancelled") throw shutdown_error();
    result["downloads"] = streams.collector.take();
    co_return result;
  }

  // A broken host must not turn the rest of the file into errors. So this throws, and stops the
  // batch, if a request that has nothing of the line's fails too.
  Task<> blame_line_for(const Error& error) {
    if (exit_code_for(error) == kExitUsage && executor_->has_started()) co_return;
    Request trivial = defaults_;
    trivial.code = "\n";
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
  Request defaults_;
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
