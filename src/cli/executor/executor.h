// Where the command line has code run: on this host, or on a server.
#pragma once

#include <boost/json/object.hpp>

#include "api/specs.h"
#include "api/streams.h"
#include "base/assets.h"
#include "base/progress.h"
#include "cli/arguments.h"
#include "config/config.h"

namespace cloche::cli {

class Executor {
 public:
  virtual ~Executor() = default;

  virtual Task<> open() = 0;
  // As Engine::run, with the result as JSON.
  virtual Task<boost::json::object> run(const RunSpec& spec, Streams& streams, Latch& stop,
                                        Clock::time_point arrival) = 0;
  // As judge/judge.h, with the judgement as JSON.
  virtual Task<boost::json::object> judge(const JudgeSpec& spec, Streams& streams) = 0;
  // Until something has run, an error is likely to be the same for every source.
  [[nodiscard]] virtual bool has_started() const = 0;
  // A file on disk that vanishes with its descriptor.
  [[nodiscard]] virtual Fd unnamed_file() = 0;
};

std::unique_ptr<Executor> local_executor(const Config& config, const Assets& assets,
                                         Progress progress);
std::unique_ptr<Executor> remote_executor(const Config& config, const Arguments& arguments);

inline std::unique_ptr<Executor> executor_for(const Config& config, const Arguments& arguments,
                                              const Assets& assets, Progress progress) {
  if (!config.client.url.empty()) return remote_executor(config, arguments);
  return local_executor(config, assets, std::move(progress));
}

}  // namespace cloche::cli
