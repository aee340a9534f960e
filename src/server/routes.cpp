#include "server/routes.h"

#include "engine/json.h"
#include "server/execute.h"
#include "server/sandbox_fusion.h"
#include "server/sessions.h"

namespace cloche::server {
namespace {

namespace json = boost::json;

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

Task<> openapi(Service& service, Exchange& exchange, const Caller& /*caller*/) {
  return exchange.reply(200, http::kJson, std::string(service.assets.at("openapi.json")));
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

enum class Gate : uint8_t {
  Open,     // To callers who have not said who they are.
  Known,    // Even during a drain, which it may help to end.
  Working,  // Refused during a drain.
};

struct Route {
  std::string_view method, path;  // In the path, * stands for a segment.
  Handler* handle;
  Gate gate = Gate::Working;
};

constexpr auto kRoutes = std::to_array<Route>({
    {"POST", "/execute", execute},
    {"POST", "/run_code", run_code},
    {"POST", "/v1/sessions/*/execute", run_cell},
    {"GET", "/v1/status", status, Gate::Known},
    {"GET", "/metrics", metrics, Gate::Known},
    {"GET", "/healthz", health, Gate::Open},
    {"GET", "/readyz", readiness, Gate::Open},
    {"GET", "/openapi.json", openapi, Gate::Open},
    {"GET", "/v1/sessions", list_sessions, Gate::Known},
    {"POST", "/v1/sessions", open_session},
    {"GET", "/v1/sessions/*", show_session, Gate::Known},
    {"DELETE", "/v1/sessions/*", close_session, Gate::Known},
    {"POST", "/v1/sessions/*/calls/*", answer_tool_call, Gate::Known},
    {"POST", "/v1/sessions/*/interrupt", interrupt_session, Gate::Known},
    {"POST", "/v1/sessions/*/reset", reset_session},
    {"POST", "/v1/sessions/*/install", install_packages},
    {"GET", "/v1/sessions/*/checkpoints", list_checkpoints, Gate::Known},
    {"POST", "/v1/sessions/*/checkpoints", make_checkpoint},
    {"DELETE", "/v1/sessions/*/checkpoints/*", discard_checkpoint, Gate::Known},
    {"POST", "/v1/sessions/*/rollback", roll_back},
    {"POST", "/v1/sessions/*/fork", fork_session},
    {"POST", "/v1/sessions/*/pause", pause_session},
    {"GET", "/v1/sessions/*/history", show_history, Gate::Known},
    {"GET", "/v1/sessions/*/summary", show_summary},
    {"POST", "/v1/sessions/*/background_output", take_background_output, Gate::Known},
    {"GET", "/v1/sessions/*/files", get_file, Gate::Known},
    {"PUT", "/v1/sessions/*/files", put_file},
    {"GET", "/v1/sessions/*/list", list_files, Gate::Known},
    {"POST", "/v1/sessions/*/upload", upload_files},
    {"POST", "/v1/sessions/*/download", download_files, Gate::Known},
    {"POST", "/v1/sessions/*/commands", run_command},
    {"POST", "/v1/sessions/*/commands/*/read", read_command},
    {"POST", "/v1/sessions/*/commands/*/write", write_command},
    {"POST", "/v1/sessions/*/commands/*/wait", wait_for_command},
    {"POST", "/v1/sessions/*/commands/*/kill", kill_command, Gate::Known},
});

const Route& find_route(const Exchange& exchange, http::Fields& refusal_fields) {
  const std::string& method = exchange.head().method;
  const auto segments = split(exchange.path(), '/');
  const auto matches = [](std::string_view wanted, std::string_view given) {
    return wanted == "*" || wanted == given;
  };
  std::vector<std::string_view> allowed;
  for (const Route& route : kRoutes) {
    if (!std::ranges::equal(split(route.path, '/'), segments, matches)) continue;
    // A session's replies may be streams, which have no head to give apart.
    const bool takes_head = route.method == "GET" && !route.path.starts_with("/v1/sessions");
    if (route.method == method || (takes_head && method == "HEAD")) return route;
    allowed.push_back(takes_head ? "GET, HEAD" : route.method);
  }
  if (allowed.empty()) {
    fail(Fault::NotFound, "there is no route ", quote(exchange.path()), "; see /openapi.json");
  }
  refusal_fields.emplace_back("Allow", join(allowed, ", "));
  fail(Fault::MethodNotAllowed, printable(exchange.path()), " does not take ", quote(method),
       "; use ", join(allowed, ", "));
}

Task<> route(Service& service, Exchange& exchange, http::Fields& refusal_fields) {
  if (const auto& flaw = exchange.flaw()) throw Error(*flaw);
  if (service.is_draining) exchange.close_afterwards();
  service.access.screen(exchange.head());
  const Route& found = find_route(exchange, refusal_fields);
  Caller caller;
  if (found.gate != Gate::Open) {
    caller = service.access.identify(exchange.socket(), exchange.head());
    exchange.admit(caller.tenant.name);
  }
  if (found.gate == Gate::Working && service.is_draining) throw shutdown_error();
  co_await found.handle(service, exchange, caller);
}

}  // namespace

Task<> answer(Service& service, Exchange& exchange) {
  std::optional<Error> error;
  http::Fields fields;
  try {
    co_return co_await route(service, exchange, fields);
  } catch (const std::exception& failure) {
    error = as_error(failure);
    if (is_cancellation(failure) || exchange.has_replied() ||
        error->fault() == Fault::ConnectionLost)
      throw;
  }
  service.metrics.count(*error);
  co_await exchange.refuse(*error, std::move(fields));
}

}  // namespace cloche::server
