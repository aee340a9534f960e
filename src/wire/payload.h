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
// each address on the jail's loopback. So the jail has these two, whose subnets hold every address,
// and the agent removes them as soon as it runs.
inline constexpr std::array<Subnet, 2> kRestoreSubnets = {
    {{"198.19.255.252", 0}, {"fd00:c10c::fc", 0}}};

}  // namespace cloche::wire
