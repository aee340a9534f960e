// Whether the isolation that a host offers is enough.
#pragma once

#include "jail/isolation.h"

namespace cloche {

// Throws IsolationUnavailable if a required layer is missing, or if nothing at all would stand
// between an escape from the emulator and the host.
void enforce(const Isolation& isolation, const std::vector<Layer>& required, bool allow_unjailed);

// One line: what is missing, what that means, and how to get it.
std::string describe(const Gap& gap, const Isolation& isolation);

}  // namespace cloche
