// What /proc tells of a process.
#pragma once

#include <sys/types.h>

#include <optional>
#include <vector>

#include "base/clock.h"
#include "base/fd.h"

namespace cloche {

struct ProcessStatus {
  // Nothing if it has gone.
  static std::optional<ProcessStatus> of(pid_t pid);
  // The CPU time of the process, and of the children that it has reaped.
  [[nodiscard]] Duration cpu() const;
  // A process whose first thread has ended shows as a zombie while its other threads run.
  [[nodiscard]] bool has_ended() const { return is_zombie && threads <= 1; }

  pid_t pid = 0, parent = 0;
  bool is_zombie = false;
  bool is_stopped = false;
  uint64_t threads = 0;
  uint64_t resident_kb = 0;
  uint64_t ignored_signals = 0;
  Duration cpu_of_children{};
  Duration started{};  // After the boot, rounded down to a tick. Zero under gVisor.
};

// The process's own CPU time. Zero if the process has gone.
Duration cpu_time_of(pid_t pid);
// A cgroup's CPU time, from its cpu.stat in v2 or its cpuacct.usage in v1. Zero if that has gone.
Duration cpu_time_in(int file);
// None if it has gone.
std::vector<pid_t> threads_of(pid_t pid);
// True if it runs, or waits for a CPU.
bool is_runnable(pid_t thread);
std::vector<pid_t> children_of_thread(pid_t pid, pid_t thread);
// The children of all the process's threads. Empty if the process has gone.
std::vector<pid_t> children_of(pid_t pid);

// For a file of a process or a cgroup that may have gone. It never fails, not even for lack of a
// descriptor, and then returns "".
std::string read_if_present(const fs::path& path, size_t most = 16 * kKiB);

}  // namespace cloche
