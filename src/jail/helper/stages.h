// The two jobs of the cloche-jail program. jail/plan.h shows how they fit together.
#pragma once

#include "jail/plan.h"

namespace cloche::jail {

// Runs the plan's command until it ends or the lifeline closes. Returns its exit code.
int guard(const Plan& plan);

// Each of these limits this process, and whatever it executes, for good.
void restrict_files(const ConfinePlan& plan);
void restrict_system_calls();

}  // namespace cloche::jail
