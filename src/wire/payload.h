// The files that the host gives to a sandbox that is not a VM, and so has no initramfs. The agent
// finds them encoded in a file at kPayloadFd.
#pragma once

#include <string>
#include <vector>

#include "base/netlink.h"
#include "wire/messages.h"

namespace cloche::wire {

struct Payload {
  struct File {
    std::string name, content;
  };
  std::vector<File> runners;
  std::string filter;  // For seccomp, as BPF.
};
inline constexpr int kPayloadFd = 7;
inline constexpr int kAgentFd = 8;  // The agent's own program.

// Under gVisor, bytes arrive on this while the sandbox may be over its memory limit. Only the first
// three descriptors can be restored.
inline constexpr int kMemoryAlarmFd = 1;
inline constexpr const char* kOomEvents = "/run/oom";  // The OOM events of a container's cgroup.
inline constexpr const char* kCpuUsage = "/run/cpu";   // The CPU usage of the sandbox's cgroup.

inline constexpr const char* kLayerFolder = "/opt/packages";
// Where a registry's layer is stored in the scratch space. A container cannot mount anything once
// code has run, so there a link leads to this from kLayerFolder, even for its first layer. Node.js
// remembers where links lead, so every later layer takes the same path.
inline fs::path stored_layer_path(std::string_view registry) {
  return fs::path(kScratch) / registry / "current" / kLayerInArchive;
}

// gVisor saves no routes, and crashes if it restores a socket that has none. runsc makes one for
// each address on the jail's loopback. So the jail has these, and the agent removes them as soon as
// it runs. Their subnets hold every address but 127.0.0.0/8: a restored socket adopts any subnet
// that holds its own address, and could send nothing once that subnet was removed.
inline constexpr std::array<Subnet, 9> kRestoreSubnets = {{{"128.0.0.1", 1},
                                                           {"1.0.0.1", 2},
                                                           {"64.0.0.1", 3},
                                                           {"96.0.0.1", 4},
                                                           {"112.0.0.1", 5},
                                                           {"120.0.0.1", 6},
                                                           {"124.0.0.1", 7},
                                                           {"126.0.0.1", 8},
                                                           {"fd00:c10c::fc", 0}}};

}  // namespace cloche::wire
