// Turns the command line into validated specs, before any sandbox starts.
#pragma once

#include "api/specs.h"
#include "cli/arguments.h"
#include "cli/run/downloads.h"
#include "config/config.h"

namespace cloche::cli {

struct RunPlan {
  std::vector<RunSpec> specs;
  std::vector<Download> downloads;
  fs::path displays;  // Where to save them, if anywhere.
  size_t jobs = 1;
  bool stdin_is_code = false;
};

// The options that all sources share, without any code.
RunSpec shared_spec(const Arguments& arguments, const Ceilings& ceilings);

// The same, validated, so that a bad option is one error and not one for each source.
RunSpec checked_spec(const Arguments& arguments, const Config& config);
const Ceilings& ceilings_for(const Config& config);

inline constexpr int64_t kMostJobs = 256;
// The value of -j, or else how many such runs fit on this host.
size_t jobs_for(const Arguments& arguments, const Config& config, const RunSpec& spec,
                int64_t most_unasked);

RunPlan plan_run(const Arguments& arguments, const Config& config);

}  // namespace cloche::cli
