// Runs programs on the host. Cancelling a task kills its program.
#pragma once

#include "base/progress.h"
#include "io/async.h"
#include "jail/plan.h"

namespace cloche::store {

using Argv = std::vector<std::string>;

// A script that may take minutes. A line of its output that starts with "::" is progress.
struct HostCommand {
  jail::GuardPlan plan;
  std::vector<int> granted;
  std::function<Task<>(std::string line)> on_line;  // For the other lines, if it is set.

  // Passes a descriptor on, and returns its number in the child.
  int grant(int fd) {
    granted.push_back(fd);
    return jail::kFirstGranted + static_cast<int>(granted.size()) - 1;
  }
};

// Nothing if it succeeded; else the end of its output. `helper` is the open cloche-jail program.
Task<std::optional<std::string>> run_for_error(HostCommand command, int helper, Progress progress);

// A program that reads one file and writes another.
struct Filter {
  std::string program;  // A path, or a name that is also its Debian package's.
  Argv arguments;
  int input = -1, output = -1;
  uint64_t most = UINT64_MAX;  // The program is killed once its output is larger than this.
};

// Nothing if it succeeded; else the first line of its stderr.
Task<std::optional<std::string>> run_for_error(Filter filter);

}  // namespace cloche::store
