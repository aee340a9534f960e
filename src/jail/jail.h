// Runs a VMM, or a sandbox that needs none, with as little of the host as this host allows, and
// says how little that is.
#pragma once

#include <memory>

#include "base/async.h"
#include "jail/cgroups.h"
#include "jail/guarded.h"
#include "jail/isolation.h"

namespace cloche::jail {

// A program, and everything that it may reach.
class Cell {
 public:
  ConfinePlan plan;
  Budget budget;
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

// A sandbox that is a family of the host's own processes.
struct Enclosure {
  // Passes a descriptor on to the program, and returns its number there.
  int pass(int fd) {
    fds.push_back(fd);
    return kFirstGranted + static_cast<int>(fds.size()) - 1;
  }

  EnclosePlan plan;
  Budget budget;
  int channel = -1;  // It becomes the program's input.
  std::vector<int> fds;
  // If set, where the cgroup's count of OOM kills is to be seen. If not, such a kill makes the
  // exit code kOutOfMemoryExit.
  std::string oom_path;
  std::string cpu_usage_path;           // If set, where the cgroup's CPU time is to be seen.
  bool is_suspended_when_idle = false;  // See helper/idle_suspender.h.
  MemoryAlarmPlan memory_alarm;         // The jail fills in the cgroup's file.
};

// A program to run in a live enclosure, with one of the host's folders to write to at `target`.
struct Visit {
  std::vector<std::string> argv;
  std::string folder, target;
};

struct HostUsage {
  Duration cpu{};
  uint64_t memory_peak_kb = 0;
};

// The running program. The destructor kills it.
class Inmate {
 public:
  [[nodiscard]] HostUsage usage() const;
  // What it wrote to stdout and stderr. Only a pipe's worth is kept, and the rest makes it wait.
  [[nodiscard]] std::string output() const { return read_some(output_.get()).value_or(""); }
  [[nodiscard]] Task<> until_ended() const { return until_ready(process_->pidfd(), POLLIN); }
  int stop() { return process_->stop(); }
  // As `stop`, without blocking.
  Task<> end();
  // A family goes on, in the background.
  void set_frozen(bool frozen);
  // It takes a cgroup.
  void set_priority(Priority priority);
  // What the host cannot take back.
  [[nodiscard]] uint64_t memory_kb() const;
  // Without that of its daemons, which use some even when the code is idle.
  [[nodiscard]] Duration code_cpu() const;
  // True if some of its code runs, or waits for a CPU, at this moment.
  [[nodiscard]] bool is_runnable() const;
  // The way to one of its own paths.
  [[nodiscard]] fs::path reach(const fs::path& path) const;
  // True from the moment that it is sent SIGKILL or SIGSTOP. Its descriptors close much later.
  [[nodiscard]] bool is_stricken() const;

 private:
  friend class Jail;
  Fd output_;
  std::unique_ptr<Guarded> process_;
  pid_t pid_ = 0;
  Fd pidfd_;
  bool is_family_ = false, has_daemon_ = false, is_suspended_when_idle_ = false;
  std::optional<Cgroup> cgroup_;
  Priority priority_ = Priority::Admitted;
};

class Jail {
 public:
  // `helper` is the open cloche-jail program. Under root, programs run as `user`.
  Jail(int helper, const std::string& user);

  // Finds out by a trial whether namespaces work. Until then they are assumed to, which saves every
  // run the trial; where they do not, `start` throws IsolationUnavailable and runs nothing.
  Task<> settle();

  // The layers that every inmate gets, and those that this host lacks.
  [[nodiscard]] const Isolation& isolation() const { return isolation_; }
  // The uid and gid that programs get, if we are root.
  [[nodiscard]] const std::vector<uint32_t>& identity() const { return identity_; }
  [[nodiscard]] bool is_root() const { return !identity_.empty(); }

  // For a program that is not a sandbox. Empty if this host grants no cgroups.
  [[nodiscard]] std::vector<CgroupPlan> cgroups_for(const Budget& budget) const {
    return cgroups_ ? cgroups_->plan(budget) : std::vector<CgroupPlan>();
  }

  // Returns when every layer is in force.
  [[nodiscard]] Task<Inmate> start(Cell cell) const;
  [[nodiscard]] Task<Inmate> start(Enclosure enclosure) const;
  // Nothing if the program succeeded; else its complaint.
  [[nodiscard]] Task<std::optional<std::string>> visit(const Inmate& family, Visit visit) const;

 private:
  [[nodiscard]] Task<Inmate> launch(Plan plan, std::vector<int> fds) const;
  void give_up_namespaces(std::string cause, std::string remedy);
  [[nodiscard]] std::vector<std::string> wrapper(const ConfinePlan& plan) const;

  int helper_;
  std::vector<uint32_t> identity_;
  std::optional<fs::path> bubblewrap_;
  std::optional<Cgroups> cgroups_;
  Isolation isolation_;
  mutable bool settled_ = false;  // Once a jail has worked, no failure costs the next one a layer.
};

}  // namespace cloche::jail
