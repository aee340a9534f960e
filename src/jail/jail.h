// Runs a VMM, or a sandbox that needs none, with as little access to the host as possible, and
// reports which isolation layers are in force.
#pragma once

#include "io/async.h"
#include "jail/cgroups.h"
#include "jail/isolation.h"
#include "jail/jailed_process.h"

namespace cloche::jail {

// A program, and everything that it may reach.
class JailSpec {
 public:
  ConfinePlan plan;
  CgroupLimits limits;
  std::vector<uint32_t> groups;  // Supplementary groups, if we are root and so can grant them.

  // Passes a descriptor on, and returns its number there.
  int pass(int fd);
  // The same for a file that the program opens by the path that these return.
  std::string pass_readable(int fd);
  std::string pass_writable(int fd);

  [[nodiscard]] const std::vector<int>& fds() const { return fds_; }

 private:
  std::vector<int> fds_;
};

// A sandbox that is a tree of the host's own processes, in namespaces of their own.
struct ContainerSpec {
  // Passes a descriptor on to the program, and returns its number there.
  int pass(int fd) {
    fds.push_back(fd);
    return kFirstGranted + static_cast<int>(fds.size()) - 1;
  }

  ContainerPlan plan;
  CgroupLimits limits;
  int channel = -1;  // It becomes the program's input.
  std::vector<int> fds;
  // If set, where the cgroup's count of OOM kills is to be seen. If not, such a kill makes the
  // exit code kOutOfMemoryExit.
  std::string oom_path;
  std::string cpu_usage_path;           // If set, where the cgroup's CPU time is to be seen.
  bool is_suspended_when_idle = false;  // See helper/idle_suspender.h.
  MemoryAlarmPlan memory_alarm;         // The jail fills in the cgroup's file.
};

// A program to run in a live container, with one of the host's folders to write to at `target`.
struct ContainerCommand {
  std::vector<std::string> argv;
  std::string folder, target;
};

class Jail {
 public:
  // `helper` is the open cloche-jail program. Under root, programs run as `user`.
  Jail(int helper, const std::string& user);

  // Finds out by a trial whether namespaces work. Until then they are assumed to, which saves every
  // run the trial; where they do not, `start` throws IsolationUnavailable and runs nothing.
  Task<> probe_namespaces();

  // The layers that every jailed process gets, and those that this host lacks.
  [[nodiscard]] const Isolation& isolation() const { return isolation_; }
  // The uid and gid that programs get, if we are root.
  [[nodiscard]] const std::vector<uint32_t>& identity() const { return identity_; }
  [[nodiscard]] bool is_root() const { return !identity_.empty(); }

  // For a program that is not a sandbox. Empty if this host grants no cgroups.
  [[nodiscard]] std::vector<CgroupPlan> cgroups_for(const CgroupLimits& limits) const {
    return cgroups_ ? cgroups_->plan(limits) : std::vector<CgroupPlan>();
  }

  // Returns when every layer is in force.
  [[nodiscard]] Task<JailedProcess> start(JailSpec spec) const;
  // `describe` is called on a worker thread.
  [[nodiscard]] Task<JailedProcess> start(std::function<ContainerSpec()> describe) const;
  // Nothing if the program succeeded; else its error message.
  [[nodiscard]] Task<std::optional<std::string>> exec_in(const JailedProcess& container,
                                                         ContainerCommand command) const;

 private:
  // Calls `spawn` on a worker thread, and waits until the process is confined.
  static Task<JailedProcess> launch(std::function<JailedProcess()> spawn);
  // These two block until the guard has called exec.
  [[nodiscard]] JailedProcess spawn(Plan plan, std::vector<int> fds) const;
  [[nodiscard]] JailedProcess spawn(ContainerSpec spec) const;
  void give_up_namespaces(std::string cause, std::string remedy);
  [[nodiscard]] std::vector<std::string> wrapper(const ConfinePlan& plan) const;

  int helper_;
  std::vector<uint32_t> identity_;
  std::optional<fs::path> bubblewrap_;
  std::optional<Cgroups> cgroups_;
  Isolation isolation_;
  // Once a jail has worked, no later failure makes Cloche give up an isolation layer.
  mutable bool is_probed_ = false;
};

}  // namespace cloche::jail
