// What the routes work with.
#pragma once

#include "judge/compile_cache.h"
#include "server/core/access.h"
#include "server/core/audit.h"
#include "server/core/metrics.h"
#include "server/core/port_hosts.h"
#include "session/registry.h"

namespace cloche::server {

inline Audit::Subject subject_of(const Session& session, const CommandSpec& command) {
  return {.key = session.owner().name,
          .origin = command.origin,
          .sandbox = session.spec().sandbox,
          .exec = command.exec,
          .language = std::nullopt,
          .packages = session.info().packages(),
          .session = session.id()};
}

// A run, a cell or a foreground command, from its arrival until its result.
struct ActiveRun {
  const Audit::Subject& subject;
  Latch& stop;
  Clock::time_point arrival = Clock::now();
  bool has_started = false;
};

struct Service {
  const Config& config;
  Engine& engine;
  const Progress& progress;
  Access access;
  PortHosts port_hosts;
  Dispatcher dispatcher{engine, config, access.admits_several(), progress};
  Audit audit;
  Metrics metrics;

  SessionRegistry sessions{
      dispatcher,
      config.images.data_dir,
      {[this](const Session& session, const CommandSpec& command, const Result& result) {
         record(subject_of(session, command), result);
       },
       [this](std::string_view event, const SessionInfo& session, std::string_view cause) {
         audit.record(event, session, cause);
       }}};
  std::list<ActiveRun> runs;
  CompileCache compiled;

  size_t connections = 0;
  size_t executions = 0;  // Calls that have not been answered in full.
  Condition execution_ended;
  uint64_t reloads = 0;  // Of the keys.
  Condition reloaded;
  bool is_draining = false;
  Latch cancel_all;

  // Throws once a reload has made `is_admitted` false.
  Task<> until_revoked(std::function<bool()> is_admitted) {
    for (uint64_t seen = reloads;; seen = reloads) {
      co_await reloaded.until([&] { return reloads != seen; });
      if (!is_admitted())
        fail(Fault::Unauthenticated, "the key was revoked during this call; get a new one");
    }
  }

  // Takes a saved session from the disk, if this server does not have it yet.
  Task<> load_if_saved(std::string id, const Caller& caller) {
    if (!sessions.needs_loading(id, caller.tenant)) co_return;
    if (is_draining) throw shutdown_error();
    co_await sessions.load(id, caller.tenant, caller.ceilings);
  }

  void record(const Audit::Subject& subject, const Result& result) {
    audit.record(subject, result);
    metrics.count(subject.key, result, !subject.session.empty());
  }
};

}  // namespace cloche::server
