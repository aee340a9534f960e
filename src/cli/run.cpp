// `cloche run`
#include "cli/commands.h"
#include "cli/displays.h"
#include "cli/executor.h"
#include "cli/input.h"
#include "cli/ordered_output.h"
#include "cli/run_plan.h"
#include "engine/advice.h"
#include "engine/json.h"

namespace cloche::cli {
namespace {

using wire::Stdio;
namespace json = boost::json;
using Outcome = std::variant<std::monostate, json::object, Error>;

std::string output_in(const json::object& result, std::string_view name) {
  const auto* exact = result.if_contains(cat(name, "_bytes"));
  return bytes_from_json(exact != nullptr ? *exact : result.at(name)).value_or("");
}

// Joins one run to the terminal.
class Terminal : public Streams {
 public:
  Terminal(const RunPlan& plan, size_t index, const Console& console, Input& input,
           OrderedOutput& output)
      : index_(index),
        console_(console),
        input_(input),
        output_(output),
        downloads_(plan.downloads, plan.requests.size() > 1 ? cat(index + 1) : "") {
    // Output that the user has capped streams only as far as it is sure to be kept.
    const Request& request = plan.requests[index];
    if (request.limits.max_stdout) out_.left = Capture(request.max_stdout()).certain_head();
    if (request.limits.max_stderr) err_.left = Capture(request.max_stderr()).certain_head();
    if (console.json) out_.left = err_.left = 0;
  }

  Task<std::string> read_input() override {
    std::string bytes = co_await input_.read(input_offset_);
    input_offset_ += bytes.size();
    co_return bytes;
  }

  Task<> write_output(Stdio stdio, std::string_view bytes) override {
    Flow& flow = stdio == Stdio::Out ? out_ : err_;
    bytes = bytes.substr(0, flow.left);
    flow.left -= bytes.size();
    flow.written += bytes.size();
    if (!bytes.empty()) co_await output_.write(index_, stdio, bytes);
  }

  wire::ArchiveVisitor& downloads() override { return downloads_; }

  void report_progress(std::string_view line) override {
    console_.progress()(printable(line, kKiB));
  }
  // Even under --quiet, since a port that was picked for the user is of no use untold.
  void report_ports(const json::array& ports) override {
    for (const auto& port : ports) {
      Console::complain(cat("port ", to_text(port.at("internal")), " is at ",
                            printable(port.at("url").as_string())));
    }
  }

  // Writes what a cap held back.
  Task<> finish(const json::object& result) {
    const std::string out =
        out_.left == 0 ? output_in(result, "stdout").erase(0, out_.written) : "";
    const std::string err =
        err_.left == 0 ? output_in(result, "stderr").erase(0, err_.written) : "";
    if (!out.empty()) co_await output_.write(index_, Stdio::Out, out);
    if (!err.empty()) co_await output_.write(index_, Stdio::Err, err);
  }

 private:
  struct Flow {
    uint64_t left = UINT64_MAX;
    uint64_t written = 0;
  };

  size_t index_;
  const Console& console_;
  Input& input_;
  OrderedOutput& output_;
  DownloadWriter downloads_;
  uint64_t input_offset_ = 0;
  Flow out_, err_;
};

// Runs every source, some at a time, and reports them in order.
class Sources {
 public:
  Sources(const Context& context, const RunPlan& plan, Latch& stop)
      : console_(context.console),
        plan_(plan),
        stop_(stop),
        executor_(
            executor_for(context.config, context.arguments, context.assets, console_.progress())),
        input_(!plan.stdin_is_code, spool()),
        output_(plan.requests.size(), spool()),
        outcomes_(plan.requests.size()) {}

  Task<int> run() {
    co_await executor_->open();
    Task<> everything = report_all();
    for (size_t n = 0; n < std::min(plan_.jobs, outcomes_.size()); ++n) {
      everything = both(std::move(everything), work());
    }
    co_await std::move(everything);
    co_return exit_code_;
  }

 private:
  [[nodiscard]] bool is_single() const { return plan_.requests.size() == 1; }
  [[nodiscard]] Fd spool() const { return is_single() ? Fd() : executor_->unnamed_file(); }

  [[nodiscard]] std::string name_of(size_t index) const {
    const std::string& id = plan_.requests[index].id;
    return id.empty() ? cat("source ", index + 1) : printable(id);
  }

  Task<> work() {
    while (next_ < outcomes_.size()) {
      const size_t index = next_++;
      outcomes_[index] = co_await run_one(index);
      finished_.notify();
    }
  }

  Task<Outcome> run_one(size_t index) {
    Terminal terminal(plan_, index, console_, input_, output_);
    try {
      json::object result =
          co_await executor_->run(plan_.requests[index], terminal, stop_, arrival_);
      std::string remark = deal_with_displays(index, result.at("displays").as_array());
      if (!console_.json) {
        if (!remark.empty() && !console_.quiet)
          result.at("warnings").as_array().emplace_back(remark);
        co_await terminal.finish(result);
        for (const char* name : {"stdout", "stderr", "stdout_bytes", "stderr_bytes", "displays"})
          result.erase(name);
      }
      co_return result;
    } catch (const Error& error) {
      // An image that will not build, or a host that cannot run it, is the whole command's error.
      if (!executor_->has_started()) throw;
      co_return error;
    }
  }

  // Returns what to tell of them.
  [[nodiscard]] std::string deal_with_displays(size_t index, const json::array& displays) const {
    if (displays.empty()) return "";
    if (plan_.displays.empty())
      return "the code showed plots or tables; save them with --displays FOLDER";
    const fs::path folder = is_single() ? plan_.displays : plan_.displays / cat(index + 1);
    return "saved " + join(save_displays(displays, folder), ", ");
  }

  Task<> report_all() {
    json::array reports;
    size_t failures = 0;
    for (size_t index = 0; index < outcomes_.size(); ++index) {
      if (!is_single() && !console_.json && !console_.quiet && !stop_.is_set()) {
        co_await output_.end_error_line();
        Console::complain(cat("==> ", name_of(index), " <=="));
      }
      co_await output_.give_turn(index);
      co_await finished_.until([&] { return outcomes_[index].index() != 0; });
      const Outcome outcome = std::move(outcomes_[index]);
      const auto* result = std::get_if<json::object>(&outcome);
      const int code = result != nullptr ? result->at("exit_code").to_number<int>()
                                         : exit_code_for(std::get<Error>(outcome));
      if (exit_code_ == 0) exit_code_ = code;
      failures += code != 0 ? 1 : 0;
      if (console_.json) {
        reports.emplace_back(result != nullptr ? *result : to_json(std::get<Error>(outcome)));
      }
      for (const auto& remark : remarks_on(outcome)) {
        co_await output_.end_error_line();
        Console::complain(is_single() ? remark : cat(name_of(index), ": ", remark));
      }
    }
    if (console_.json) {
      Console::print_json(is_single() ? std::move(reports[0]) : json::value(std::move(reports)));
    } else if (!is_single() && !console_.quiet && !stop_.is_set()) {
      co_await output_.end_error_line();
      Console::complain(cat(outcomes_.size() - failures, " of ", outcomes_.size(), " succeeded"));
    }
  }

  [[nodiscard]] std::vector<std::string> remarks_on(const Outcome& outcome) const {
    if (const auto* error = std::get_if<Error>(&outcome)) return {error->what()};
    const auto& result = std::get<json::object>(outcome);
    if (console_.json || stop_.is_set()) return {};
    std::vector<std::string> remarks;
    for (const auto& warning : result.at("warnings").as_array()) {
      const std::string_view text = warning.as_string();
      // The others matter only to a reader of the JSON.
      if (text != kIncompleteChanges && !is_advice(text)) remarks.push_back(printable(text, kKiB));
    }
    for (const auto& denial : result.at("denied").as_array()) {
      remarks.push_back(printable(
          cat("denied ", std::string_view(denial.at("host").as_string()), ':',
              to_text(denial.at("port")), ": ", std::string_view(denial.at("reason").as_string())),
          kKiB));
    }
    if (const auto* reason = result.at("reason").if_string()) {
      remarks.push_back(printable(*reason));
    } else if (result.at("ok") != true && !is_single() && !console_.quiet) {
      remarks.push_back("exit code " + to_text(result.at("exit_code")));
    }
    return remarks;
  }

  const Console& console_;
  const RunPlan& plan_;
  Latch& stop_;
  std::unique_ptr<Executor> executor_;
  Input input_;
  OrderedOutput output_;
  std::vector<Outcome> outcomes_;
  Condition finished_;
  Clock::time_point arrival_ = Clock::now();
  size_t next_ = 0;
  int exit_code_ = 0;
};

}  // namespace

int run(const Context& context) {
  const RunPlan plan = plan_run(context.arguments, context.config);
  Latch stop;
  Sources sources(context, plan, stop);
  // After Ctrl-C the results are still reported, unless their reader has stopped reading.
  return run_interruptibly(sources.run(), stop, 2s);
}

}  // namespace cloche::cli
