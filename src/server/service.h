// What the routes work with.
#pragma once

#include "engine/session/registry.h"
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

  Sessions sessions{dispatcher};

  size_t connections = 0;
  size_t executions = 0;  // Calls that have not been answered in full.
  Condition execution_ended;
  bool is_draining = false;
  Latch cancel_all;

  void record(const Audit::Subject& subject, const Result& result) {
    audit.record(subject, result);
    metrics.count(subject.key, result, !subject.session.empty());
  }
};

}  // namespace cloche::server
