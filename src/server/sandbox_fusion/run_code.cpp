#include "api/validation.h"
#include "base/base64.h"
#include "server/core/call.h"
#include "server/sandbox_fusion/routes.h"
#include "wire/pattern.h"

namespace cloche::server {
namespace {

using S = Schema;

constexpr double kUsualSeconds = 10;
constexpr Duration kHeartbeatInterval = 3s;

// With a `file`, the code is saved under that name, and the shell runs the command.
struct Mode {
  std::string_view name;
  Language language = Language::Shell;
  std::string_view file, run;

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
    {.name = "c", .language = Language::C},
    {.name = "cpp", .language = Language::Cpp},
    {.name = "java", .language = Language::Java},
    {.name = "go", .language = Language::Go},
    {.name = "rust", .language = Language::Rust},
});

const Mode& mode_named(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Mode& mode : kModes) {
    if (names.emplace_back(mode.name) == name) return mode;
  }
  refuse("this server does not have the language ", quote(name), "; choose ", join(names, ", "));
}

InlineFile file_of(std::string_view path, std::string content) {
  InlineFile file{.entry = {.name = std::string(path)}};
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

struct FusionRequest {
  std::string code, input;
  std::vector<std::string> fetched;
  RunSpec run;
  double compile_seconds = 0;
};

FusionRequest request_from(const boost::json::object& body, const Ceilings& ceilings,
                           const Config::Service& settings) {
  using In = const Field&;
  FusionRequest request{.run = default_run(ceilings)};
  RunSpec& run = request.run;
  const int64_t usual_memory_mb = run.sandbox.memory_mb;
  run.exec.timeout = std::min(run.exec.timeout, kUsualSeconds);
  request.compile_seconds = run.exec.timeout;
  const Mode* mode = nullptr;
  bool has_code = false;
  const auto add_file = [&](const std::string& path, In in) {
    if (in.value.is_null()) return;
    auto content = from_base64(in.text());
    if (!content) in.expected("valid base64");
    run.files.inline_files.push_back(file_of(path, std::move(*content)));
  };
  read_fields(body, {{"code", [&](In in) { request.code = in.text(), has_code = true; }},
                     {"language", [&](In in) { mode = &mode_named(in.text()); }},
                     {"stdin", [&](In in) { request.input = in.text(); }},
                     {"args", [&](In in) { run.exec.args = in.texts(); }},
                     {"compile_timeout", [&](In in) { request.compile_seconds = in.number(); }},
                     {"run_timeout", [&](In in) { run.exec.timeout = in.number(); }},
                     {"memory_limit_MB", [&](In in) { run.sandbox.memory_mb = in.whole(); }},
                     {"files", [&](In in) { in.each(add_file); }},
                     {"fetch_files", [&](In in) { request.fetched = in.texts(); }}});
  if (!has_code || mode == nullptr)
    refuse(R"json(send an object such as {"code": "print(1)", "language": "python"})json");
  if (run.sandbox.memory_mb == -1) run.sandbox.memory_mb = usual_memory_mb;
  std::ranges::transform(request.fetched, std::back_inserter(run.files.downloads), literally);
  run.sandbox.language = mode->language;
  run.exec.code = request.code;
  validate(run, ceilings);
  run.sandbox.limits.stack_mb = run.sandbox.memory_mb;  // As SandboxFusion does.
  run.sandbox.image = settings.run_code_image;
  if (mode->is_python()) run.sandbox.packages = settings.run_code_packages;
  if (!mode->file.empty()) {
    run.files.inline_files.push_back(file_of(mode->file, request.code));
    run.exec.code = mode->run;
  }
  if (is_compiled(mode->language))
    validate(RunSpec{run.sandbox, {.timeout = request.compile_seconds}}, ceilings);
  return request;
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

  // Describes the parts of the result for which the protocol has no field.
  [[nodiscard]] std::string remarks() const {
    std::vector<std::string> lines;
    if (!result.reason.empty()) lines.push_back(result.reason);
    if (result.out.is_cut())
      lines.push_back(cat("stdout was cut from ", result.out.total(), " bytes"));
    if (result.err.is_cut())
      lines.push_back(cat("stderr was cut from ", result.err.total(), " bytes"));
    for (const auto& warning : result.warnings) {
      if (!is_minor_warning(name_of(warning.code))) lines.push_back(warning.message);
    }
    return to_utf8(join(lines, "\n"));
  }
};

class FusionCall : public Call {
 public:
  FusionCall(Service& service, Exchange& exchange, const Caller& caller)
      : Call(service, exchange, caller) {}

  Task<> serve() {
    co_await read_json([&](const auto& body) {
      request_ = request_from(body, caller.ceilings, service.config.service);
    });
    co_await watching(either(attempt(), send_heartbeats()));
    std::string text;
    co_await off_thread_if_large(size_, [&] { text = to_text(std::move(reply_)) + '\n'; });
    auto sending = exchange.has_replied() ? exchange.stream(std::move(text), true, http::kJson)
                                          : exchange.reply(200, http::kJson, std::move(text));
    co_await std::move(sending);
  }

 private:
  // verl gives up on a silent server, however long the queue is. JSON may start with spaces.
  Task<> send_heartbeats() {
    while (true) {
      co_await sleep_for(kHeartbeatInterval);
      co_await shielded(exchange.stream(" ", false, http::kJson));
    }
  }

  Task<> attempt() {
    try {
      co_await compile_and_run();
    } catch (const std::exception& failure) {
      const Error error = as_error(failure);
      service.metrics.count(error);
      reply_["status"] = "SandboxError";
      reply_["message"] = to_utf8(error.what());
    }
  }

  // Each stage has a sandbox and a timeout of its own.
  Task<> compile_and_run() {
    RunSpec& run = request_.run;
    resolve_image(run.sandbox);
    run.sandbox.validate_packages = false;  // The operator chose the packages.
    if (is_compiled(run.sandbox.language)) {
      const auto compiled = co_await compile_once(run);
      reply_["compile_result"] = Stage{compiled->result}.report();
      if (!compiled->result.ok()) {
        reply_["status"] = "Failed";
        reply_["message"] = to_utf8(compiled->result.reason);
        co_return;
      }
      if (!compiled->program) fail(Fault::TooLarge, compiled->messages());
      compiled->give_to(run);
    }
    const Stage ran = co_await run_program(run);
    co_await off_thread_if_large(size_, [&] {
      for (const auto& path : request_.fetched) {
        if (const auto content = ran.file(path))
          reply_["files"].as_object()[path] = to_base64(*content);
      }
    });
  }

  Task<CompileCache::SharedCompiled> compile_once(const RunSpec& run) {
    const RunInSandbox run_in_sandbox = [this](const RunSpec& step, Streams& streams) {
      streams.on_start = [this] { report_start(); };
      return record_step(step, run_in_turn(step, streams));
    };
    const std::string scope =
        cat(caller.tenant.name, '\0', service.engine.library().identity_of(run.sandbox.image));
    auto compiling = compile(run, request_.compile_seconds, caller.ceilings, run_in_sandbox);
    co_return co_await service.compiled.obtain(scope, run, std::move(compiling));
  }

  Task<Stage> run_program(RunSpec& run) {
    // The protocol has no limit on output, and cut output would be graded as a wrong answer.
    run.exec.limits.max_stdout = static_cast<double>(most_output() - run.exec.max_stderr());
    collector_ = std::make_unique<DownloadCollector>(run, fit_output(run.exec));
    set_input(std::move(request_.input));
    RunSpec audited{run.sandbox, run.exec};
    audited.exec.code = request_.code;
    Stage done;
    done.result = co_await record_step(audited, run_in_turn(run, *this));
    done.downloads = collector_->take();
    size_ += collector_->size() + done.result.out.total();
    reply_["status"] = done.result.ok() ? "Success" : "Failed";
    reply_["message"] = done.remarks();
    reply_["run_result"] = done.report();
    co_return done;
  }

  // A trainer counts a refusal as a failed test case, so a full queue or a quota means a wait.
  Task<Result> run_in_turn(const RunSpec& run, Streams& streams) {
    const auto deadline = Clock::now() + service.config.service.max_queue_seconds * 1s;
    while (true) {
      Duration pause{};
      try {
        co_return co_await service.dispatcher.run(run, caller.tenant, streams, stop);
      } catch (const Error& error) {
        pause = error.retry_after() * 1s;
        if (pause == 0s || stop.is_set() || Clock::now() + pause > deadline) throw;
      }
      co_await within(pause, stop.wait());
    }
  }

  Task<> write_output(wire::Stdio /*stdio*/, std::string_view /*bytes*/) override { co_return; }
  wire::ArchiveVisitor& downloads() override { return *collector_; }

  FusionRequest request_;
  std::unique_ptr<DownloadCollector> collector_;
  uint64_t size_ = 0;
  boost::json::object reply_{{"status", nullptr},
                             {"message", ""},
                             {"compile_result", nullptr},
                             {"run_result", nullptr},
                             {"executor_pod_name", nullptr},
                             {"files", boost::json::object()}};
};

Task<> run_code(Service& service, Exchange& exchange, const Caller& caller) {
  FusionCall call(service, exchange, caller);
  co_await call.serve();
}

Schema fusion_request_schema() {
  std::vector<std::string_view> languages;
  std::ranges::transform(kModes, std::back_inserter(languages), &Mode::name);
  const Schema seconds =
      S::number().with("exclusiveMinimum", 0).by_default(kUsualSeconds).optional();
  const Schema request = S::object({
      {"code", S::string()},
      {"language", S::among(languages)},
      {"stdin", S::string().or_null().optional()},
      {"args", S::list(S::string()).or_null().optional()},
      {"compile_timeout", seconds},
      {"run_timeout", seconds},
      {"memory_limit_MB", S::integer().by_default(-1).described("-1 is the usual 512.").optional()},
      {"files", S::map(S::base64().or_null()).optional()},
      {"fetch_files", S::list(S::string()).optional()},
  });
  return request.named("FusionRequest");
}

Schema fusion_reply_schema() {
  const Schema stage = S::object({{"status", S::among({"Finished", "TimeLimitExceeded"})},
                                  {"execution_time", S::number()},
                                  {"cpu_time", S::number()},
                                  {"return_code", S::integer().or_null()},
                                  {"stdout", S::string()},
                                  {"stderr", S::string()}});
  const Schema reply = S::object({
      {"status", S::among({"Success", "Failed", "SandboxError"})},
      {"message", S::string().described("Why the code was ended, or could not run; and warnings.")},
      {"compile_result", stage.or_null().named("FusionStage")},
      {"run_result", stage.or_null().named("FusionStage")},
      {"executor_pod_name", S::null()},
      {"files", S::map(S::base64())},
  });
  return reply.named("FusionReply");
}

}  // namespace

// clang-format off
Routes sandbox_fusion_routes() {
  return {
      {.method = "POST", .path = "/run_code", .handle = run_code, .id = "runCode",
       .summary = "Run code, in SandboxFusion's protocol. It waits for room, and sends spaces "
                  "meanwhile.",
       .request = {{fusion_request_schema()}}, .reply = {fusion_reply_schema()},
       .may_stream = false},
  };
}
// clang-format on

}  // namespace cloche::server
