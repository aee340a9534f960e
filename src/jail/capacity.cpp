#include "jail/capacity.h"

#include <sched.h>

#include <algorithm>

#include "base/text.h"
#include "jail/own_cgroups.h"

namespace cloche::jail {
namespace {

// Nothing for "max" and -1, which both mean no limit.
std::optional<int64_t> number_in(const fs::path& file, size_t column = 0) {
  const std::string text = read_file_if_any(file);
  const auto words = split(trim(text), ' ');
  const auto number = column < words.size() ? parse_number<int64_t>(words[column]) : std::nullopt;
  return number > 0 ? number : std::nullopt;
}

void apply_limits(const fs::path& cgroup, Capacity& capacity) {
  for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
    if (const auto bytes = number_in(cgroup / name)) {
      capacity.memory_mb = std::min<int64_t>(capacity.memory_mb, *bytes / int64_t{kMiB});
    }
  }
  for (const auto& [quota, period] :
       {std::pair(number_in(cgroup / "cpu.max"), number_in(cgroup / "cpu.max", 1)),
        {number_in(cgroup / "cpu.cfs_quota_us"), number_in(cgroup / "cpu.cfs_period_us")}}) {
    if (quota && period) capacity.cpus = std::clamp<int64_t>(*quota / *period, 1, capacity.cpus);
  }
}

}  // namespace

Capacity host_capacity() {
  cpu_set_t usable;
  const auto total_kb = numeric_field(read_file_if_any("/proc/meminfo"), "MemTotal:");
  Capacity capacity{
      .cpus = sched_getaffinity(0, sizeof(usable), &usable) == 0 ? CPU_COUNT(&usable) : 1,
      .memory_mb = static_cast<int64_t>(total_kb / kKiB)};
  for (const char* controller : {"", "memory", "cpu"}) {
    for (fs::path folder = own_cgroup(controller); folder.has_relative_path();
         folder = folder.parent_path()) {
      apply_limits(folder, capacity);
    }
  }
  return capacity;
}

}  // namespace cloche::jail
