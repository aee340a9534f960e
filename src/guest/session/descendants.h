// Distinguishes the processes that a cell started from those of earlier cells.
//
// A cgroup for each cell would be exact, but would cost more than a short cell does. Pids increase,
// so the last pid before the cell separates old processes from new ones. When they wrap around, an
// old process can have a pid in the new range, and only its start time tells.
#pragma once

#include <vector>

#include "guest/session/session_interpreter.h"

namespace cloche::guest {

struct Descendant {
  pid_t pid = 0;
  bool handles_sigint = false;
};

struct CellStart {
  static CellStart now(pid_t last_pid);

  pid_t last_pid = 0;
  Duration since_boot{};
};

// The processes in the interpreter's group with a pid after `start` and up to `last`, except
// descendants of an older process. Parents come before their children.
std::vector<Descendant> descendants_of(const SessionInterpreter& interpreter, CellStart start,
                                       pid_t last);

}  // namespace cloche::guest
