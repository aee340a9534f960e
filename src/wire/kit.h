// What the host gives to a sandbox that is not a VM, and so has no initramfs.
#pragma once

#include <string>
#include <vector>

#include "base/netlink.h"

namespace cloche::wire {

// The agent finds it encoded in a file at kKitFd.
struct Kit {
  struct File {
    std::string name, content;
  };
  std::vector<File> runners;
  std::string filter;  // For seccomp, as BPF.
};
inline constexpr int kKitFd = 7;
inline constexpr int kAgentFd = 8;  // The agent's own program.

// Under gVisor, bytes arrive on this while the sandbox may be past its memory. Only the first three
// descriptors can be restored.
inline constexpr int kMemoryAlarmFd = 1;
inline constexpr const char* kOomEvents = "/run/oom";  // Of a container's cgroup.

// A container cannot mount anything once code has run. So its layers of packages are folders in
// kLayerFolder, to which links lead, and the one that it starts with has this name.
inline constexpr const char* kLayerFolder = "/opt/packages";
inline constexpr std::string_view kFirstLayerSuffix = ".0";

// gVisor saves no routes, and crashes if it restores a socket that has none. runsc makes one for
// each address on the jail's loopback. So the jail has these two, whose subnets hold every address,
// and the agent removes them as soon as it runs.
inline constexpr std::array<Subnet, 2> kRestoreSubnets = {
    {{"198.19.255.252", 0}, {"fd00:c10c::fc", 0}}};

}  // namespace cloche::wire
