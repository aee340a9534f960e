#include "cli/executor.h"
#include "engine/engine.h"
#include "engine/json.h"

namespace cloche::cli {
namespace {

class LocalExecutor : public Executor {
 public:
  LocalExecutor(const Config& config, const Assets& assets, Progress progress)
      : engine_(config, assets, std::move(progress)) {}

  Task<> open() override { return engine_.open(); }
  Task<boost::json::object> run(const Request& request, Streams& streams, Latch& stop,
                                Clock::time_point arrival) override {
    Handover handover;
    const Result result = co_await engine_.run(request, streams, stop, arrival, handover);
    co_return to_json(result);
  }
  [[nodiscard]] bool has_started() const override { return engine_.has_started(); }
  [[nodiscard]] Fd unnamed_file() override { return engine_.library().cache().unnamed_file(); }

 private:
  Engine engine_;
};

}  // namespace

std::unique_ptr<Executor> local_executor(const Config& config, const Assets& assets,
                                         Progress progress) {
  return std::make_unique<LocalExecutor>(config, assets, std::move(progress));
}

}  // namespace cloche::cli
