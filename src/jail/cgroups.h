// Finds where this process may make cgroups: only beneath its own, in v2 if it can, else in v1.
#pragma once

#include <optional>

#include "base/clock.h"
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
  // Nothing unless the memory, cpu and pids controllers are all granted. If they are not, it
  // asks the user's systemd for them.
  static std::optional<Cgroups> find();

  // A new cgroup with these limits, for the guard to make.
  [[nodiscard]] std::vector<CgroupPlan> plan(const Budget& budget) const;
  // The same for a daemon that works for its own children, as gVisor's kernel does for the code. It
  // and they each get `millicpus`, so that its busy waiting takes none of their time. While it
  // starts, they share at least two CPUs.
  void plan_for_daemon(Budget budget, GuardPlan& guard) const;
  // Files of such a cgroup. The first has a line `oom_kill N`, and the second a number of bytes.
  [[nodiscard]] fs::path oom_events_of(const std::vector<CgroupPlan>& plan) const {
    return fs::path(plan.at(0).folder) / (unified_ ? "memory.events" : "memory.oom_control");
  }
  [[nodiscard]] fs::path memory_peak_of(const std::vector<CgroupPlan>& plan) const {
    return fs::path(plan.at(0).folder) / (unified_ ? "memory.peak" : "memory.max_usage_in_bytes");
  }
  // Empty if this host does not count CPU time. `cpu_time_in` reads its content.
  [[nodiscard]] fs::path cpu_usage_of(const std::vector<CgroupPlan>& plan) const;
  static Duration cpu_time_in(std::string_view usage);

 private:
  Cgroups(bool unified, fs::path memory, fs::path cpu, fs::path pids, fs::path cpuacct);
  static std::optional<Cgroups> find_beneath_own();
  [[nodiscard]] CgroupSetting cpu_quota(uint32_t millicpus) const;

  bool unified_;
  fs::path memory_, cpu_, pids_;
  fs::path cpuacct_;  // In v1. Empty if it is not granted.
};

}  // namespace cloche::jail
