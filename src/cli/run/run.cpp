// `cloche run`
#include <unistd.h>

#include "api/json/results.h"
#include "cli/commands.h"
#include "cli/executor/executor.h"
#include "cli/run/displays.h"
#include "cli/run/ordered_output.h"
#include "cli/run/plan.h"

namespace cloche::cli {
namespace {

using wire::Stdio;
namespace json = boost::json;
using Outcome = std::variant<std::monostate, json::object, Error>;

std::string output_in(const json::object& result, std::string_view name) {
  const auto* exact = result.if_contains(cat(name, "_bytes"));
  return bytes_from_json(exact != nullptr ? *exact : result.at(name)).value_or("");
}

// A terminal is not piped input. nohup leaves a descriptor that cannot be read.
bool stdin_has_input() {
  return isatty(STDIN_FILENO) == 0 && (fcntl(STDIN_FILENO, F_GETFL) & O_ACCMODE) != O_WRONLY &&
         !S_ISDIR(status_of(STDIN_FILENO).st_mode);
}

// Our stdin, of which each source gets a copy. It is read only as fast as some source takes it.
class Input {
 public:
  // `spool` keeps what has been read, for the sources that are behind. One source needs none.
  Input(bool available, Fd spool)
      : spool_(std::move(spool)), ended_(!available || !stdin_has_input()) {}

  // The bytes from `offset` on, as soon as there are any; "" at the end.
  Task<std::string> read(uint64_t offset) {
    while (offset == size_ && !ended_) {
      co_await either(until_ready(STDIN_FILENO, POLLIN),
                      grown_.until([&] { return offset < size_ || ended_; }));
      // Another source may have read the bytes that woke us, and then a read would block.
      if (offset < size_ || !is_ready(STDIN_FILENO, POLLIN)) continue;
      auto bytes = read_some(STDIN_FILENO);
      if (!bytes) continue;
      if (spool_) write_all(spool_.get(), *bytes, "a copy of stdin to the cache");
      size_ += bytes->size();
      ended_ = bytes->empty();
      grown_.notify();
      co_return std::move(*bytes);
    }
    co_return offset < size_ ? read_at(spool_.get(), offset, kChunk) : "";
  }

 private:
  Fd spool_;
  uint64_t size_ = 0;
  bool ended_;
  Condition grown_;
};

// Joins one run to the terminal.
class Terminal : public Streams {
 public:
  Terminal(const RunPlan& plan, size_t index, const Console& console, Input& input,
           OrderedOutput& output)
      : index_(index),
        console_(console),
        input_(input),
        output_(output),
        downloads_(plan.downloads, plan.specs.size() > 1 ? cat(index + 1) : "") {
    // Output that the user has capped streams only as far as it is sure to be kept.
    const RunSpec& spec = plan.specs[index];
    if (spec.exec.limits.max_stdout)
      out_.left = Capture(spec.exec.max_stdout()).guaranteed_head_size();
    if (spec.exec.limits.max_stderr)
      err_.left = Capture(spec.exec.max_stderr()).guaranteed_head_size();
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
  // Printed even under --quiet, because the user has to know which port was picked.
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
        output_(plan.specs.size(), spool()),
        outcomes_(plan.specs.size()) {}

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
  [[nodiscard]] bool is_single() const { return plan_.specs.size() == 1; }
  [[nodiscard]] Fd spool() const { return is_single() ? Fd() : executor_->unnamed_file(); }

  [[nodiscard]] std::string name_of(size_t index) const {
    const std::string& id = plan_.specs[index].exec.id;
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
      json::object result = co_await executor_->run(plan_.specs[index], terminal, stop_, arrival_);
      std::string remark = handle_displays(index, result.at("displays").as_array());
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

  // Returns a remark about the displays for the user.
  [[nodiscard]] std::string handle_displays(size_t index, const json::array& displays) const {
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
    const json::array& warnings = result.at("warnings").as_array();
    const json::array& codes = result.at("warning_codes").as_array();
    for (size_t n = 0; n < warnings.size(); ++n) {
      // The remark on displays has no code.
      if (n >= codes.size() || !is_minor_warning(codes[n].as_string()))
        remarks.push_back(printable(warnings[n].as_string(), kKiB));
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
