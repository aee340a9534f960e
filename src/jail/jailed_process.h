// A program in a jail: what it uses, and how to hold it back or end it.
#pragma once

#include <memory>

#include "io/async.h"
#include "jail/cgroups.h"
#include "jail/guarded.h"

namespace cloche::jail {

// The destructor kills it.
class JailedProcess {
 public:
  [[nodiscard]] Duration cpu_time() const;
  [[nodiscard]] uint64_t memory_peak_kb() const;
  // What it wrote to stdout and stderr. Only a pipe's worth is kept, and the rest makes it wait.
  [[nodiscard]] std::string output() const { return read_some(output_.get()).value_or(""); }
  [[nodiscard]] Task<> until_ended() const { return until_ready(process_->pidfd(), POLLIN); }
  int stop() { return process_->stop(); }
  // As `stop`, without blocking.
  Task<> end();
  // A container is not stopped, but gets the lowest priority.
  void set_frozen(bool frozen);
  // It does nothing without a cgroup.
  void set_priority(Priority priority);
  // The memory that the host cannot reclaim.
  [[nodiscard]] uint64_t memory_kb() const;
  // Its CPU time without that of its daemons, which use some even when the code is idle.
  [[nodiscard]] Duration code_cpu() const;
  // True if some of its code runs, or waits for a CPU, at this moment.
  [[nodiscard]] bool is_runnable() const;
  // The host's path to a file that is at `path` inside the jail.
  [[nodiscard]] fs::path reach(const fs::path& path) const;
  // True from the moment that it is sent SIGKILL or SIGSTOP. Its descriptors close much later.
  [[nodiscard]] bool is_killed_or_stopped() const;

 private:
  friend class Jail;
  Fd output_, ready_;
  std::unique_ptr<Guarded> process_;
  pid_t pid_ = 0;
  Fd pidfd_;
  bool is_container_ = false, has_daemon_ = false, is_suspended_when_idle_ = false;
  std::optional<Cgroup> cgroup_;
  Priority priority_ = Priority::Admitted;
};

}  // namespace cloche::jail
