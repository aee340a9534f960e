#pragma once

#include <cstdint>

namespace cloche::jail {

struct Capacity {
  int64_t cpus = 1;
  int64_t memory_mb = 0;
};

// What this process and its children may use, within its CPU affinity and its cgroups' limits.
Capacity host_capacity();

}  // namespace cloche::jail
