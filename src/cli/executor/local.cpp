#include "api/json/judging.h"
#include "api/json/results.h"
#include "cli/executor/executor.h"
#include "judge/judge.h"
#include "sandbox/engine.h"

namespace cloche::cli {
namespace {

class LocalExecutor : public Executor {
 public:
  LocalExecutor(const Config& config, const Assets& assets, Progress progress)
      : ceilings_(config.ceilings),
        progress_(std::move(progress)),
        engine_(config, assets, progress_) {}

  Task<> open() override { return engine_.open(); }
  Task<boost::json::object> run(const RunSpec& spec, Streams& streams, Latch& stop,
                                Clock::time_point arrival) override {
    co_await either(engine_.importer().pull_if_missing(spec.sandbox.image, progress_), stop.wait());
    SandboxSlot slot;
    const Result result = co_await engine_.run(spec, streams, stop, arrival, slot);
    co_return to_json(result);
  }
  Task<boost::json::object> judge(const JudgeSpec& spec, Streams& streams) override {
    co_await engine_.importer().pull_if_missing(spec.run.sandbox.image, progress_);
    const RunInSandbox run_in_sandbox = std::bind_front(&LocalExecutor::run_step, this);
    const Judgement judgement =
        co_await cloche::judge(spec, ceilings_, run_in_sandbox, streams.progress());
    co_return to_json(judgement);
  }
  [[nodiscard]] bool has_started() const override { return engine_.has_started(); }
  [[nodiscard]] Fd unnamed_file() override { return engine_.library().cache().unnamed_file(); }

 private:
  Task<Result> run_step(const RunSpec& spec, Streams& streams) {
    Latch never;
    SandboxSlot slot;
    co_return co_await engine_.run(spec, streams, never, Clock::now(), slot);
  }

  Ceilings ceilings_;
  Progress progress_;
  Engine engine_;
};

}  // namespace

std::unique_ptr<Executor> local_executor(const Config& config, const Assets& assets,
                                         Progress progress) {
  return std::make_unique<LocalExecutor>(config, assets, std::move(progress));
}

}  // namespace cloche::cli
