// POST /run_code, the route of SandboxFusion that RL trainers call. docs/grading.md has its form.
#pragma once

#include "server/exchange.h"
#include "server/service.h"

namespace cloche::server {

Task<> run_code(Service& service, Exchange& exchange, const Caller& caller);

}  // namespace cloche::server
