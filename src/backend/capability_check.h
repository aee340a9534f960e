// Checks a spec against what a backend can do and enforce on this host.
#pragma once

#include "api/specs.h"
#include "backend/backend.h"
#include "config/config.h"

namespace cloche {

// Why the backend cannot serve the spec; nothing if it can.
std::optional<Error> refusal_by(const SandboxSpec& spec, const backend::Backend& backend,
                                const Config& config);

// Throws InvalidRequest unless the backend can save a sandbox. `feature` is what needs that.
void require_snapshots(const backend::Backend& backend, std::string_view feature);

// One line: what is missing, what that means, and how to get it.
std::string describe(const MissingLayer& gap, const Isolation& isolation);

}  // namespace cloche
