// What the routes work with.
#pragma once

#include "server/access.h"
#include "server/audit.h"
#include "server/metrics.h"

namespace cloche::server {

struct Service {
  const Config& config;
  const Assets& assets;
  Access access;
  Dispatcher dispatcher;
  Audit audit;
  Metrics metrics;

  size_t connections = 0;
  size_t executions = 0;  // Calls of /execute that have not been answered in full.
  Condition execution_ended;
  bool is_draining = false;
  Latch cancel_all;
};

}  // namespace cloche::server
