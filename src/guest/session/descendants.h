// Distinguishes the processes that a cell started from those of earlier cells.
//
// A cgroup for each cell would be exact, but would cost more than a short cell does. Pids increase,
// so the last pid before the cell separates old processes from new ones. When they wrap around, an
// old process can have a pid in the new range, and only its start time tells.
#pragma once

#include "guest/session/session_interpreter.h"

namespace cloche::guest {

struct CellStart {
  static CellStart now(pid_t last_pid);

  pid_t last_pid = 0;
  Duration since_boot{};
};

// The processes in the interpreter's group that began after `start`, except descendants of an older
// process.
struct Descendants {
  [[nodiscard]] bool exist() const;
  // A process that ignores SIGINT, as a shell's background job does, is killed at once.
  void signal(int number, bool spares_children = false) const;

  const SessionInterpreter& interpreter;
  const ResourceController& controller;
  CellStart start;
};

}  // namespace cloche::guest
