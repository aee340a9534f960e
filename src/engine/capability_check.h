// Holds a request against what a backend can do and enforce on this host.
#pragma once

#include "backend/backend.h"
#include "engine/request.h"

namespace cloche {

// Why the backend cannot serve the request; nothing if it can.
std::optional<Error> objection_to(const Request& request, const backend::Backend& backend,
                                  const Config& config);

// Throws InvalidRequest unless the backend can save a sandbox. `feature` is what needs that.
void require_snapshots(const backend::Backend& backend, std::string_view feature);

}  // namespace cloche
