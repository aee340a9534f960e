// Plans each sandbox's cgroup, and reads what the sandbox uses.
#pragma once

#include <optional>

#include "base/clock.h"
#include "base/fd.h"
#include "jail/own_cgroups.h"
#include "jail/plan.h"

namespace cloche::jail {

// A sandbox's share of the CPUs under contention. Every sandbox starts with the highest.
enum class Priority : uint8_t {
  Background,   // Gets only the CPU time that the others leave.
  Interactive,  // It gets enough to answer a caller, and too little to slow admitted work.
  Admitted,
};

struct CgroupLimits {
  uint64_t memory_bytes = 64 * kMiB;
  uint32_t millicpus = 1000;
  uint32_t tasks = 16;
};

// One sandbox's cgroup, while it lives. Nothing here fails: what cannot be read is zero.
class Cgroup {
 public:
  // Nothing if this host does not count CPU time.
  [[nodiscard]] std::optional<Duration> cpu_time() const;
  [[nodiscard]] uint64_t memory_peak_kb() const;
  // Without the page cache, which the host can take back.
  [[nodiscard]] uint64_t memory_kb() const;
  // The code's threads, without those of a daemon.
  [[nodiscard]] std::vector<pid_t> threads() const;

  // The file that has the line `oom_kill N`.
  [[nodiscard]] fs::path oom_events() const {
    return memory_ / (unified_ ? "memory.events" : "memory.oom_control");
  }
  // The file that counts CPU time. Empty if there is none.
  [[nodiscard]] fs::path cpu_usage() const;
  [[nodiscard]] fs::path memory_statistics() const { return memory_ / "memory.stat"; }

  [[nodiscard]] CgroupPlan plan_for(Priority priority) const;
  [[nodiscard]] CgroupPlan plan_for_memory(uint64_t bytes, bool is_raise) const;
  // False if it could not be written.
  [[nodiscard]] bool set_priority(Priority priority) const;

 private:
  friend class Cgroups;
  bool unified_ = false;
  fs::path memory_, cpu_, cpuacct_;
  mutable Fd cpu_usage_;  // It is read several times for each job.
  fs::path workers_;      // The CPU cgroup that has the code's threads.
};

class Cgroups {
 public:
  // Nothing unless the memory, cpu and pids controllers are all granted. If they are not, it
  // asks the user's systemd for them.
  static std::optional<Cgroups> find();

  // A new cgroup with these limits, for the guard to make.
  [[nodiscard]] std::vector<CgroupPlan> plan(const CgroupLimits& limits) const;
  // The same for a daemon that works for its own children, as gVisor's kernel does for the code. It
  // and they each get `millicpus`, so that its busy waiting takes none of their time. While it
  // starts, they share at least two CPUs.
  void plan_for_daemon(CgroupLimits limits, GuardPlan& guard) const;
  [[nodiscard]] Cgroup made_by(const GuardPlan& guard) const;

 private:
  explicit Cgroups(CgroupParents parents) : parents_(std::move(parents)) {}
  [[nodiscard]] CgroupSetting cpu_quota(uint32_t millicpus) const;

  CgroupParents parents_;
};

}  // namespace cloche::jail
