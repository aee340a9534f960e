// What the gVisor and container backends share. Their sandboxes are trees of host processes, and
// the host's cgroups enforce their limits.
#pragma once

#include "backend/backend.h"
#include "wire/payload.h"

namespace cloche::backend {

// The jail's isolation layers, minus those that apply only to a VMM, plus `own_layers`.
Isolation hosted_isolation(const jail::Jail& jail, std::string backend,
                           const std::vector<IsolationLayer>& own_layers);

// Returns text for `Backend::obstacle` if the jail cannot hold such a sandbox.
std::optional<std::string> hosted_obstacle(const jail::Jail& jail);

// Returns an encoded wire::Payload, as a file in memory.
Fd make_payload(const Assets& assets, std::string filter);

// Has the standard devices, and passes the last two at wire::kPayloadFd and wire::kAgentFd.
jail::ContainerSpec base_container_spec(Shape shape, int channel, int payload, int agent);

// The size option for a tmpfs that holds `megabytes` plus the code's source.
std::string scratch_size(uint32_t megabytes);

}  // namespace cloche::backend
