// POST /run_code, the route of SandboxFusion that RL trainers call. See docs/sandboxfusion.md.
#pragma once

#include "server/core/route.h"

namespace cloche::server {

Routes sandbox_fusion_routes();

}  // namespace cloche::server
