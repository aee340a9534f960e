// What the routes work with.
#pragma once

#include "engine/session/registry.h"
#include "server/access.h"
#include "server/audit.h"
#include "server/metrics.h"

namespace cloche::server {

inline Audit::Subject subject_of(const Session& session, const CommandRequest& command) {
  return {session.owner().name, command.peer, command.request,
          session.id(),         true,         session.packages()};
}

struct Service {
  const Config& config;
  const Assets& assets;
  Engine& engine;
  const Progress& progress;
  Access access;
  Dispatcher dispatcher{engine, config, access.admits_several(), progress};
  Audit audit;
  Metrics metrics;

  Sessions sessions{dispatcher,
                    [this](const Session& session, const CommandRequest& command,
                           const Result& result) { record(subject_of(session, command), result); }};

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
