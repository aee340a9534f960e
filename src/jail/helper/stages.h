// The stages of the cloche-jail program. jail/plan.h shows how they fit together.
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
void switch_identity(std::span<const uint32_t> identity);

// These exit with the status of the plan's program.
int run_container(const ContainerPlan& plan);
int exec_in(const ExecPlan& plan);
// Calls `execute` in a child. Exits once all of its descendants have ended, or one has failed.
[[noreturn]] void supervise(const DaemonPlan& plan, const std::function<void()>& execute);

// Each of these permanently restricts this process, and whatever it executes.
void restrict_files(const ConfinePlan& plan);
void restrict_system_calls(const ConfinePlan& plan);

}  // namespace cloche::jail
