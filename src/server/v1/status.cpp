// The routes that tell how the server is doing.
#include "api/json/results.h"
#include "server/v1/routes.h"

namespace cloche::server {
namespace {

namespace json = boost::json;
using S = Schema;

json::object state_of(const Service& service) {
  std::string_view state = service.dispatcher.obstacle() ? "failing" : "starting";
  if (service.dispatcher.is_ready())
    state = service.dispatcher.is_disk_full() ? "disk_full" : "ready";
  if (service.is_draining) state = "draining";
  return {{"status", state}};
}

Task<> health(Service& /*service*/, Exchange& exchange, const Caller& /*caller*/) {
  return exchange.reply_json(200, json::object{{"status", "ok"}});
}

Task<> readiness(Service& service, Exchange& exchange, const Caller& /*caller*/) {
  const json::object state = state_of(service);
  return exchange.reply_json(state.at("status") == "ready" ? 200 : 503, state);
}

Task<> metrics(Service& service, Exchange& exchange, const Caller& /*caller*/) {
  return exchange.reply(200, "text/plain; version=0.0.4; charset=utf-8",
                        service.metrics.render(service.dispatcher, service.sessions.size(),
                                               service.connections, service.audit.lost()));
}

Task<> status(Service& service, Exchange& exchange, const Caller& caller) {
  const Admission& admission = service.dispatcher.admission();
  const Pool& pool = service.dispatcher.pool();
  std::optional<Error> problem = service.dispatcher.obstacle();
  if (service.dispatcher.is_disk_full())
    problem.emplace(Fault::HostFailure,
                    "the cache's disk has no room for a sandbox; make room on it");
  json::array pools;
  for (const Pool::Level& level : pool.levels()) {
    pools.emplace_back(json::object{{"backend", level.backend},
                                    {"image", to_utf8(level.image)},
                                    {"language", name_of(level.language)},
                                    {"memory_mb", level.size.memory_mb},
                                    {"cpus", level.size.cpus},
                                    {"disk_mb", level.size.disk_mb},
                                    {"ready", level.ready},
                                    {"size", level.wanted}});
    if (!problem) problem = level.problem;
  }
  const Resources& capacity = admission.limits().capacity;
  json::object report = state_of(service);
  report.insert({{"version", CLOCHE_VERSION},
                 {"key", caller.tenant.name},
                 {"running", admission.running()},
                 {"queued", admission.queued()},
                 {"sessions", service.sessions.size()}});
  const auto* backend = service.engine.backends()->find(default_run(caller.ceilings).sandbox);
  report["backend"] = text_or_null(backend != nullptr ? backend->isolation().backend : "");
  report["capacity"] =
      json::object{{"cpus", capacity.millicpus / 1000}, {"memory_mb", capacity.memory_mb}};
  report["ceilings"] = json::object{{"timeout", caller.ceilings.max_timeout},
                                    {"memory_mb", caller.ceilings.max_memory_mb},
                                    {"disk_mb", caller.ceilings.max_disk_mb},
                                    {"cpus", caller.ceilings.max_cpus},
                                    {"max_lifetime", caller.ceilings.max_lifetime}};
  report["pools"] = std::move(pools);
  report["problem"] = problem ? to_json(*problem)["error"] : json::value();
  return exchange.reply_json(200, report);
}

Schema state_schema() {
  return S::among({"starting", "ready", "failing", "disk_full", "draining"}).named("State");
}

Schema status_schema() {
  const Schema text = S::string();
  const Schema count = S::integer();
  const Schema ceilings = S::object({{"timeout", count},
                                     {"memory_mb", count},
                                     {"disk_mb", count},
                                     {"cpus", count},
                                     {"max_lifetime", count}});
  const Schema pool = S::object({{"backend", text},
                                 {"image", text},
                                 {"language", text},
                                 {"memory_mb", count},
                                 {"cpus", count},
                                 {"disk_mb", count},
                                 {"ready", count},
                                 {"size", count}});
  const Schema status = S::object({
      {"status", state_schema()},
      {"version", text},
      {"key", text},
      {"backend",
       text.or_null().described("The default for this key. It may change while starting.")},
      {"running", count},
      {"queued", count},
      {"sessions", count},
      {"capacity", S::object({{"cpus", count}, {"memory_mb", count}})},
      {"ceilings", ceilings},
      {"pools", S::list(pool)},
      {"problem", problem_schema().or_null().described("Why sandboxes fail to start, if they do.")},
  });
  return status.named("Status");
}

}  // namespace

// clang-format off
Routes status_routes() {
  return {
      {.method = "GET", .path = "/v1/status", .handle = status, .auth = Auth::Known,
       .id = "status", .summary = "Capacity, load, pools, and the caller's ceilings.",
       .reply = {status_schema()}, .may_stream = false},
      {.method = "GET", .path = "/metrics", .handle = metrics, .auth = Auth::Known,
       .id = "metrics", .summary = "Figures for Prometheus.",
       .reply = {S::string(), "text/plain"}, .may_stream = false},
      {.method = "GET", .path = "/healthz", .handle = health, .auth = Auth::Open,
       .id = "health", .summary = "Is the process alive?",
       .reply = {S::object({{"status", S::among({"ok"})}})}, .may_stream = false},
      {.method = "GET", .path = "/readyz", .handle = readiness, .auth = Auth::Open,
       .id = "readiness", .summary = "Can it run code?",
       .reply = {S::object({{"status", state_schema()}}).named("Readiness")},
       .may_stream = false, .reply_may_be_503 = true},
  };
}
// clang-format on

}  // namespace cloche::server
