// What a backend can do. engine/capability_check.h holds requests against it.
#pragma once

#include <cstdint>

namespace cloche::backend {

struct Capabilities {
  // It can save and restore a sandbox: snapshots, imports done ahead, checkpoints, forks, pauses.
  bool snapshots = false;
  // The guest's kernel enforces memory, CPU and processes, so sandboxes come in size classes. If
  // not, each is made to measure, and the host's cgroups enforce those limits.
  bool guest_limits = false;
  bool disk_rates = false;
  // The guest can mount a layer of packages from a file. If not, it gets the layer's files.
  bool mounts_layers = false;
  // A guest is slow the first time that it takes any path, so a pool has it rehearse a run.
  bool gains_by_rehearsal = false;
  uint64_t most_cpus = UINT64_MAX;
  uint64_t most_open_files = UINT64_MAX;
};

inline constexpr Capabilities kVmCapabilities{.snapshots = true,
                                              .guest_limits = true,
                                              .disk_rates = true,
                                              .mounts_layers = true,
                                              .gains_by_rehearsal = true};

}  // namespace cloche::backend
