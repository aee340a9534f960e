// Tells the processes that a cell started from those of earlier cells.
//
// A cgroup for each cell would be exact, but would cost more than a short cell does. Pids rise, so
// the last one before the cell divides old from new.
#pragma once

#include <vector>

#include "guest/session/resident.h"

namespace cloche::guest {

struct Offspring {
  pid_t pid = 0;
  bool heeds_interrupts = false;
};

// Those of the interpreter's group that came after `mark`, up to `last`, and do not descend from an
// older process. Parents come before their children.
std::vector<Offspring> offspring_of(const Resident& resident, pid_t mark, pid_t last);

}  // namespace cloche::guest
