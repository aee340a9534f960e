// Finds where this process may make cgroups: only beneath its own, in v2 if it can, else in v1.
#pragma once

#include <optional>

#include "base/fd.h"

namespace cloche::jail {

// The folder of our own cgroup in the hierarchy that has `controller`; "" selects v2.
fs::path own_cgroup(std::string_view controller);

// The folders in which we may make cgroups, for each controller.
struct CgroupParents {
  bool is_unified = false;
  fs::path memory, cpu, pids;
  fs::path cpuacct;  // In v1. Empty if it is not granted.
};

// Nothing unless the memory, cpu and pids controllers are all granted.
std::optional<CgroupParents> find_cgroup_parents();

}  // namespace cloche::jail
