// Turns the command line into validated requests, before any VM starts.
#pragma once

#include "cli/arguments.h"
#include "cli/downloads.h"
#include "engine/request.h"

namespace cloche::cli {

struct RunPlan {
  std::vector<Request> requests;
  std::vector<Download> downloads;
  fs::path displays;  // Where to save them, if anywhere.
  size_t jobs = 1;
  bool stdin_is_code = false;
};

// The options that all sources share, without any code.
Request shared_request(const Arguments& arguments, const Ceilings& ceilings);

// The same, validated, so that a bad option is one error and not one for each source.
Request checked_request(const Arguments& arguments, const Config& config);
const Ceilings& ceilings_for(const Config& config);

inline constexpr int64_t kMostJobs = 256;
// The value of -j, or else how many such requests fit.
size_t jobs_for(const Arguments& arguments, const Config& config, const Request& request,
                int64_t most_unasked);

RunPlan plan_run(const Arguments& arguments, const Config& config);

}  // namespace cloche::cli
