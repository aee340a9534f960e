#include "judge/judge.h"

#include "judge/trial.h"

namespace cloche {
namespace {

constexpr double kLeastOpenFilesToFork = 12;

class Judge : Streams, Cases {
 public:
  Judge(const JudgeSpec& spec, const Ceilings& ceilings, const RunInSandbox& run_in_sandbox,
        Progress progress)
      : spec_(spec),
        ceilings_(ceilings),
        run_in_sandbox_(run_in_sandbox),
        progress_(std::move(progress)),
        run_(spec.run),
        seconds_left_(static_cast<double>(ceilings.max_timeout)),
        judgement_{.id = spec.run.exec.id, .total = spec.tests.size()} {
    SandboxSpec& sandbox = run_.sandbox;
    sandbox.limits.stack_mb = sandbox.limits.stack_mb.value_or(sandbox.memory_mb);
    if (sandbox.language == Language::Python) {  // For the interpreter that forks.
      ++sandbox.max_processes;
      auto& open_files = sandbox.limits.open_files;
      if (open_files) open_files = std::max(*open_files, kLeastOpenFilesToFork);
    }
    // This is for the scheduler. Each test has its own.
    run_.exec.timeout =
        std::min(run_.exec.timeout * static_cast<double>(spec.tests.size()), seconds_left_);
  }

  Task<Judgement> run() {
    const auto began = Clock::now();
    if (is_compiled(run_.sandbox.language)) co_await compile_submission();
    while (!is_finished()) co_await use_one_sandbox();
    co_await check_interpreter();
    judgement_.duration = Clock::now() - began;
    co_return std::move(judgement_);
  }

 private:
  [[nodiscard]] bool is_finished() const {
    const Verdict verdict = judgement_.verdict;
    return judgement_.tests.size() == spec_.tests.size() || verdict == Verdict::CompileError ||
           (verdict != Verdict::Accepted && (spec_.stop_at_failure || seconds_left_ <= 0));
  }

  Task<> compile_submission() {
    const double timeout = spec_.compile_timeout.value_or(default_run(ceilings_).exec.timeout);
    const Compiled compiled = co_await compile(spec_.run, timeout, ceilings_, run_in_sandbox_);
    judgement_.compile_output = compiled.messages();
    judgement_.isolation = compiled.result.isolation;
    if (!compiled.program) judgement_.verdict = Verdict::CompileError;
    compiled.give_to(run_);
  }

  // A test may take its sandbox down with it, and the rest then get a new one.
  Task<> use_one_sandbox() {
    const size_t done_before = judgement_.tests.size();
    trial_.reset();
    Result whole;
    try {
      whole = co_await run_in_sandbox_(run_, *this);
    } catch (const Error& error) {
      if (error.fault() != Fault::GuestFailure || judgement_.tests.size() == done_before) throw;
      co_return;
    }
    check_host(whole);
    if (trial_) {
      whole.timing = {.execute = Clock::now() - case_began_};
      whole.cpu = {};
      end_case(whole);
    }
    if (judgement_.tests.size() == done_before)
      refuse("the sandbox ran out of memory before the first test; raise memory_mb");
    judgement_.isolation = whole.isolation;
    for (const Warning& warning : whole.warnings) {
      if (warning.code != WarningCode::Advice) judgement_.warnings.push_back(warning);
    }
  }

  // A submission can exit as if its interpreter were missing, but an empty program cannot.
  Task<> check_interpreter() {
    if (judgement_.tests.empty() || judgement_.tests[0].exit_code != kCommandNotFound ||
        is_compiled(run_.sandbox.language))
      co_return;
    const RunSpec empty{run_.sandbox, {.code = "\n", .timeout = spec_.run.exec.timeout}};
    Streams none;
    const Result result = co_await run_in_sandbox_(empty, none);
    if (result.exit_code == kCommandNotFound)
      refuse("the image cannot run ", name_of(run_.sandbox.language), "; choose another");
  }

  // All tests together are held to the operator's ceiling on one run.
  const ExecSpec* begin_case() override {
    if (is_finished()) return nullptr;
    ExecSpec exec = run_.exec;
    exec.timeout = std::clamp(seconds_left_, 0.0, spec_.run.exec.timeout);
    case_began_ = Clock::now();
    return &trial_.emplace(spec_, spec_.tests[judgement_.tests.size()], std::move(exec)).exec();
  }

  void end_case(const Result& result) override {
    TestResult test = trial().conclude(result);
    trial_.reset();
    seconds_left_ -= in_seconds(Clock::now() - case_began_ - result.timing.queue);
    if (test.verdict == Verdict::TimeLimit && seconds_left_ <= 0)
      test.reason = cat("the tests together took over ", ceilings_.max_timeout, " s (max_timeout)");
    if (judgement_.verdict == Verdict::Accepted) judgement_.verdict = test.verdict;
    if (test.verdict == Verdict::CompileError) judgement_.compile_output = test.err;
    judgement_.tests.push_back(std::move(test));
  }

  Trial& trial() {
    if (!trial_) throw std::logic_error("no test is running");
    return *trial_;
  }

  Cases* cases() override { return this; }
  Task<> until_case_is_unwanted() override { return trial().until_past_output_limit(); }
  Task<std::string> read_input() override { co_return trial().read_input(); }
  Task<> write_output(wire::Stdio stdio, std::string_view bytes) override {
    co_return trial().take_output(stdio, bytes);
  }
  void report_progress(std::string_view line) override { progress_(line); }

  const JudgeSpec& spec_;
  const Ceilings& ceilings_;
  const RunInSandbox& run_in_sandbox_;
  Progress progress_;
  RunSpec run_;
  double seconds_left_;
  std::optional<Trial> trial_;
  Clock::time_point case_began_;
  Judgement judgement_;
};

}  // namespace

Task<Judgement> judge(const JudgeSpec& spec, const Ceilings& ceilings,
                      const RunInSandbox& run_in_sandbox, Progress progress) {
  Judge one(spec, ceilings, run_in_sandbox, std::move(progress));
  Judgement judgement = co_await one.run();
  if (judgement.verdict == Verdict::CompileError) judgement.tests.clear();
  co_return judgement;
}

}  // namespace cloche
