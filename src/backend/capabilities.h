// What a backend can do. backend/capability_check.h checks specs against it.
#pragma once

#include <cstdint>

namespace cloche::backend {

// Whether a pool has its sandboxes warm up, as a guest is slow the first time that it takes
// any path.
enum class WarmUp : uint8_t {
  Never,
  WhenQuiet,  // It costs far more CPU time than it saves, so a pool that runs empty goes without.
  Always,
};

struct Capabilities {
  // It can save and restore a sandbox: snapshots, imports done ahead, checkpoints, forks, pauses.
  bool snapshots = false;
  bool saves_through_memory = false;  // While it is saved, it takes twice its memory.
  bool restores_handshakes = true;    // If not, a save during a TCP handshake may never restore.
  // The guest's kernel enforces memory, CPU and processes, so sandboxes come in size classes. If
  // not, each has the exact size, and the host's cgroups enforce those limits.
  bool guest_limits = false;
  bool disk_rates = false;
  bool swap = false;
  bool root = false;
  bool late_network = true;      // A session that was opened without a network can be given one.
  bool files_in_memory = false;  // If not, they are on the cache's disk.
  // The guest can mount a layer of packages from a file. If not, it gets the layer's files.
  bool mounts_layers = false;
  WarmUp warm_up = WarmUp::Never;
  uint64_t most_cpus = UINT64_MAX;
  uint64_t most_open_files = UINT64_MAX;
};

inline constexpr Capabilities kVmCapabilities{.snapshots = true,
                                              .guest_limits = true,
                                              .disk_rates = true,
                                              .swap = true,
                                              .root = true,
                                              .mounts_layers = true,
                                              .warm_up = WarmUp::Always};

}  // namespace cloche::backend
