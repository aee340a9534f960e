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
  // Its own, and that of the children that it has reaped.
  [[nodiscard]] Duration cpu() const;

  pid_t pid = 0, parent = 0;
  bool is_zombie = false;
  uint64_t threads = 0;
  uint64_t resident_kb = 0;
  uint64_t ignored_signals = 0;
  Duration cpu_of_children{};
};

// Its own. Zero if it has gone.
Duration cpu_time_of(pid_t pid);
// A cgroup's, from its cpu.stat in v2 or its cpuacct.usage in v1. Zero if that has gone.
Duration cpu_time_in(const fs::path& file);
// None if it has gone.
std::vector<pid_t> threads_of(pid_t pid);
// True if it runs, or waits for a CPU.
bool is_runnable(pid_t thread);
// Those of all its threads. None if it has gone.
std::vector<pid_t> children_of(pid_t pid);

// For a file of a process or a cgroup that may have gone. It never fails, not even for lack of a
// descriptor, and then returns "".
std::string read_if_present(const fs::path& path, size_t most = 16 * kKiB);

}  // namespace cloche
