// The host's programs at work for us. Cancelling a task ends its program.
#pragma once

#include "base/async.h"
#include "base/progress.h"
#include "jail/plan.h"

namespace cloche::image {

using Argv = std::vector<std::string>;

// A script that may take minutes. A line of its output that starts with "::" is progress.
struct Chore {
  jail::GuardPlan plan;
  std::vector<int> granted;
  std::function<Task<>(std::string line)> on_line;  // For the other lines, if it is set.

  // Passes a descriptor on, and returns its number there.
  int grant(int fd) {
    granted.push_back(fd);
    return jail::kFirstGranted + static_cast<int>(granted.size()) - 1;
  }
};

// Nothing if it succeeded; else the end of its output. `helper` is the open cloche-jail program.
Task<std::optional<std::string>> failure_of(Chore chore, int helper, Progress progress);

// One program, from one file to another.
struct Filter {
  std::string program;  // A path, or a name that is also its Debian package's.
  Argv arguments;
  int input = -1, output = -1;
  uint64_t most = UINT64_MAX;  // It is ended once the output is larger.
};

// Nothing if it succeeded; else its complaint.
Task<std::optional<std::string>> failure_of(Filter filter);

}  // namespace cloche::image
