#include "server/sandbox_fusion.h"

#include "base/base64.h"
#include "engine/advice.h"
#include "server/call.h"

namespace cloche::server {
namespace {

constexpr double kUsualSeconds = 10;
constexpr Duration kSignOfLife = 3s;
constexpr const char* kBinary = "main.bin";

// With a `file`, the code is saved under that name, and the shell runs the commands.
struct Mode {
  std::string_view name;
  Language language = Language::Shell;
  std::string_view file, run, compile;

  [[nodiscard]] bool is_python() const { return name == "python" || name == "pytest"; }
};

constexpr auto kModes = std::to_array<Mode>({
    {.name = "python", .language = Language::Python},
    {.name = "nodejs", .language = Language::JavaScript},
    {.name = "typescript", .language = Language::TypeScript},
    {.name = "bash"},
    {.name = "pytest",
     .file = "test_main.py",
     .run = R"(exec python3 -m pytest test_main.py "$@")"},
    {.name = "cpp",
     .file = "main.cpp",
     .run = R"(exec ./main.bin "$@")",
     .compile = "exec g++ -std=c++17 -pthread main.cpp -o main.bin"},
});

const Mode& mode_named(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Mode& mode : kModes) {
    if (names.emplace_back(mode.name) == name) return mode;
  }
  refuse("this server does not have the language ", quote(name), "; choose ", join(names, ", "));
}

InlineFile file_of(std::string_view path, std::string content, bool executable = false) {
  InlineFile file{.entry = {.name = std::string(path), .executable = executable}};
  file.entry.modified = std::time(nullptr);
  file.content = std::move(content);
  return file;
}

// A pattern that matches only that path.
std::string literally(const std::string& path) {
  if (!wire::Pattern(path).has_wildcards()) return path;
  std::string pattern;
  for (const char c : path) pattern += c == '*' || c == '?' || c == '[' ? cat('[', c, ']') : cat(c);
  return pattern;
}

struct Order {
  std::string code, input;
  std::vector<std::string> fetched;
  std::optional<Request> compile;
  Request run;
};

Order order_from(const boost::json::object& body, const Ceilings& ceilings,
                 const Config::Service& settings) {
  using In = const Field&;
  Order order{.run = default_request(ceilings)};
  Request& run = order.run;
  const int64_t usual_memory_mb = run.memory_mb;
  run.timeout = std::min(run.timeout, kUsualSeconds);
  double compile_seconds = run.timeout;
  const Mode* mode = nullptr;
  bool has_code = false;
  const auto add_file = [&](const std::string& path, In in) {
    if (in.value.is_null()) return;
    auto content = from_base64(in.text());
    if (!content) in.expected("valid base64");
    run.inline_files.push_back(file_of(path, std::move(*content)));
  };
  read_fields(body, {{"code", [&](In in) { order.code = in.text(), has_code = true; }},
                     {"language", [&](In in) { mode = &mode_named(in.text()); }},
                     {"stdin", [&](In in) { order.input = in.text(); }},
                     {"args", [&](In in) { run.args = in.texts(); }},
                     {"compile_timeout", [&](In in) { compile_seconds = in.number(); }},
                     {"run_timeout", [&](In in) { run.timeout = in.number(); }},
                     {"memory_limit_MB", [&](In in) { run.memory_mb = in.whole(); }},
                     {"files", [&](In in) { in.each(add_file); }},
                     {"fetch_files", [&](In in) { order.fetched = in.texts(); }}});
  if (!has_code || mode == nullptr)
    refuse(R"json(send an object such as {"code": "print(1)", "language": "python"})json");
  if (run.memory_mb == -1) run.memory_mb = usual_memory_mb;
  std::ranges::transform(order.fetched, std::back_inserter(run.download), literally);
  run.language = mode->language;
  run.code = order.code;
  validate(run, ceilings);
  run.limits.stack_mb = run.memory_mb;  // As SandboxFusion does.
  run.image = settings.run_code_image;
  if (mode->is_python()) run.packages = settings.run_code_packages;
  if (!mode->file.empty()) {
    run.inline_files.push_back(file_of(mode->file, order.code));
    run.code = mode->run;
  }
  if (!mode->compile.empty()) {
    Request& compile = order.compile.emplace(run);
    compile.code = mode->compile;
    compile.timeout = compile_seconds;
    compile.memory_mb = std::max(run.memory_mb, usual_memory_mb);
    compile.limits.stack_mb.reset();
    compile.download = {kBinary};
    validate(compile, ceilings);
  }
  return order;
}

struct Stage {
  Result result;
  boost::json::object downloads;

  [[nodiscard]] std::optional<std::string> file(const std::string& path) const {
    const auto* content = downloads.if_contains(download_name(wire::in_guest(path)));
    return content != nullptr ? bytes_from_json(*content) : std::nullopt;
  }

  [[nodiscard]] boost::json::object report() const {
    const bool is_late = result.status == Status::Timeout;
    boost::json::object report{{"status", is_late ? "TimeLimitExceeded" : "Finished"},
                               {"execution_time", in_seconds(result.timing.execute)},
                               {"cpu_time", in_seconds(result.cpu)},
                               {"return_code", nullptr},
                               {"stdout", to_utf8(result.out.bytes())},
                               {"stderr", to_utf8(result.err.bytes())}};
    if (!is_late) report["return_code"] = result.exit_code;
    return report;
  }

  // What the protocol has no field for.
  [[nodiscard]] std::string remarks() const {
    std::vector<std::string> lines;
    if (!result.reason.empty()) lines.push_back(result.reason);
    if (result.out.is_cut())
      lines.push_back(cat("stdout was cut from ", result.out.total(), " bytes"));
    if (result.err.is_cut())
      lines.push_back(cat("stderr was cut from ", result.err.total(), " bytes"));
    for (const auto& warning : result.warnings) {
      if (warning != kIncompleteChanges && !is_advice(warning)) lines.push_back(warning);
    }
    return to_utf8(join(lines, "\n"));
  }
};

class FusionCall : public Call {
 public:
  FusionCall(Service& service, Exchange& exchange, const Caller& caller)
      : Call(service, exchange, caller, {}) {}

  Task<> serve() {
    co_await read_json([&](const auto& body) {
      order_ = order_from(body, caller.ceilings, service.config.service);
    });
    co_await watching(either(attempt(), show_life()));
    std::string text;
    co_await sized(size_, [&] { text = to_text(std::move(reply_)) + '\n'; });
    auto sending = exchange.has_replied() ? exchange.stream(std::move(text), true, http::kJson)
                                          : exchange.reply(200, http::kJson, std::move(text));
    co_await std::move(sending);
  }

 private:
  // verl gives up on a silent server, however long the queue is. JSON may start with spaces.
  Task<> show_life() {
    while (true) {
      co_await sleep_for(kSignOfLife);
      co_await shielded(exchange.stream(" ", false, http::kJson));
    }
  }

  Task<> attempt() {
    try {
      co_await compile_and_run();
    } catch (const std::exception& failure) {
      if (is_cancellation(failure)) throw;
      const Error error = as_error(failure);
      service.metrics.count(error);
      reply_["status"] = "SandboxError";
      reply_["message"] = to_utf8(error.what());
    }
  }

  // Each has a VM and a timeout of its own.
  Task<> compile_and_run() {
    if (order_.compile) {
      const Stage built = co_await stage(*order_.compile, "", "compile_result");
      if (!built.result.ok()) {
        reply_["message"] = to_utf8(built.result.reason);  // That there is no program is no news.
        co_return;
      }
      auto binary = built.file(kBinary);
      if (!binary) fail(Fault::TooLarge, "the program is larger than max_response_mb; raise that");
      order_.run.inline_files.push_back(file_of(kBinary, std::move(*binary), true));
    }
    const Stage ran = co_await stage(order_.run, order_.input, "run_result");
    co_await sized(size_, [&] {
      for (const auto& path : order_.fetched) {
        if (const auto content = ran.file(path))
          reply_["files"].as_object()[path] = to_base64(*content);
      }
    });
  }

  Task<Stage> stage(Request& request, std::string input, const char* field) {
    resolve_image(request);
    request.validate_packages = false;  // They are the operator's own.
    // The protocol has no limit on output, and cut output would be graded as a wrong answer.
    request.limits.max_stdout = static_cast<double>(most_output() - request.max_stderr());
    collector_ = std::make_unique<DownloadCollector>(request, fit_output(request));
    set_input(std::move(input));
    Request audited = request;
    audited.code = order_.code;
    Stage done;
    done.result = co_await record(subject(audited), run_in_turn(request));
    if (done.result.status == Status::Cancelled) {
      if (service.cancel_all.is_set()) throw shutdown_error();
      fail(Fault::ConnectionLost, "the client hung up");
    }
    done.downloads = collector_->take();
    size_ += collector_->size() + done.result.out.total();
    reply_["status"] = done.result.ok() ? "Success" : "Failed";
    reply_["message"] = done.remarks();
    reply_[field] = done.report();
    co_return done;
  }

  // A trainer counts a refusal as a failed test case, so a full queue or a quota means a wait.
  Task<Result> run_in_turn(const Request& request) {
    const auto deadline = Clock::now() + service.config.service.max_queue_seconds * 1s;
    while (true) {
      Duration pause{};
      try {
        co_return co_await service.dispatcher.run(request, caller.tenant, *this, stop);
      } catch (const Error& error) {
        pause = error.retry_after() * 1s;
        if (pause == 0s || stop.is_set() || Clock::now() + pause > deadline) throw;
      }
      co_await within(pause, stop.wait());
    }
  }

  Task<> write_output(wire::Stdio /*stdio*/, std::string_view /*bytes*/) override { co_return; }
  wire::ArchiveVisitor& downloads() override { return *collector_; }

  Order order_;
  std::unique_ptr<DownloadCollector> collector_;
  uint64_t size_ = 0;
  boost::json::object reply_{{"status", nullptr},
                             {"message", ""},
                             {"compile_result", nullptr},
                             {"run_result", nullptr},
                             {"executor_pod_name", nullptr},
                             {"files", boost::json::object()}};
};

}  // namespace

Task<> run_code(Service& service, Exchange& exchange, const Caller& caller) {
  FusionCall call(service, exchange, caller);
  co_await call.serve();
}

}  // namespace cloche::server
