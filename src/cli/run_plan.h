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

RunPlan plan_run(const Arguments& arguments, const Config& config);

}  // namespace cloche::cli
