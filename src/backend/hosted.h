// What the two backends that are not VMs share. Their sandboxes are families of the host's own
// processes, which the host's cgroups hold to their size.
#pragma once

#include "backend/backend.h"
#include "wire/kit.h"

namespace cloche::backend {

// The jail's layers, without those that are for a VMM, and with the backend's own.
Isolation hosted_isolation(const jail::Jail& jail, std::string backend,
                           const std::vector<Layer>& own_layers);

// A wire::Kit, as a file in memory.
Fd make_kit(const Assets& assets, std::string filter);

// One with the usual devices, whose program gets the last two at wire::kKitFd and wire::kAgentFd.
jail::Enclosure usual_enclosure(Shape shape, int channel, int kit, int agent);

// The option that makes a tmpfs hold that much, and the code's source besides.
std::string scratch_size(uint32_t megabytes);

}  // namespace cloche::backend
