// Finds a request's route, checks its caller, and answers any error.
#pragma once

#include "server/core/route.h"

namespace cloche::server {

// The routes of Cloche's own API and of the SandboxFusion API.
Routes all_routes();

// Throws only if the connection can no longer be used.
Task<> answer(const Routes& routes, Service& service, Exchange& exchange);

}  // namespace cloche::server
