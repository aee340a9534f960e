// The jobs of the cloche-jail program. jail/plan.h shows how they fit together.
#pragma once

#include <functional>
#include <span>

#include "jail/plan.h"

namespace cloche::jail {

// Runs the plan's command until it ends or the lifeline closes. Returns its exit code.
int guard(const Plan& plan);
// Writes the files of a cgroup that exists.
void apply_settings(const CgroupPlan& cgroup);
// Changes from root to a uid, a gid and any supplementary groups.
void assume(std::span<const uint32_t> identity);

// Exits as the plan's program does.
int enclose(const EnclosePlan& plan);
int visit(const VisitPlan& plan);
// Has a child call `execute`, and exits when all that it started has ended, or a part has failed.
[[noreturn]] void supervise(const DaemonPlan& plan, const std::function<void()>& execute);

// Each of these limits this process, and whatever it executes, for good.
void restrict_files(const ConfinePlan& plan);
void restrict_system_calls(const ConfinePlan& plan);

}  // namespace cloche::jail
