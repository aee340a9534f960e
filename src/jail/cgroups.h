// Finds where this process may make cgroups: only beneath its own, in v2 if it can, else in v1.
#pragma once

#include <optional>

#include "base/fd.h"
#include "jail/plan.h"

namespace cloche::jail {

struct Budget {
  uint64_t memory_bytes = 64 * kMiB;
  uint32_t millicpus = 1000;
  uint32_t tasks = 16;
};

// The folder of our own cgroup in the hierarchy that has `controller`; "" selects v2.
fs::path own_cgroup(std::string_view controller);

class Cgroups {
 public:
  // Nothing unless the memory, cpu and pids controllers are all granted.
  static std::optional<Cgroups> find();

  // A new cgroup with these limits, for the guard to make.
  [[nodiscard]] std::vector<CgroupPlan> plan(const Budget& budget) const;
  // Files of such a cgroup. The first has a line `oom_kill N`, and the second a number of bytes.
  [[nodiscard]] fs::path oom_events_of(const std::vector<CgroupPlan>& plan) const {
    return fs::path(plan.at(0).folder) / (unified_ ? "memory.events" : "memory.oom_control");
  }
  [[nodiscard]] fs::path memory_peak_of(const std::vector<CgroupPlan>& plan) const {
    return fs::path(plan.at(0).folder) / (unified_ ? "memory.peak" : "memory.max_usage_in_bytes");
  }

 private:
  Cgroups(bool unified, fs::path memory, fs::path cpu, fs::path pids);

  bool unified_;
  fs::path memory_, cpu_, pids_;
};

}  // namespace cloche::jail
