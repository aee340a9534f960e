#include "server/routes.h"

#include "engine/json.h"
#include "server/execute.h"

namespace cloche::server {
namespace {

namespace json = boost::json;

json::object state_of(const Service& service) {
  std::string_view state = service.dispatcher.obstacle() ? "failing" : "starting";
  if (service.dispatcher.is_ready()) state = "ready";
  if (service.is_draining) state = "draining";
  return {{"status", state}};
}

Task<> health(Service& /*service*/, Exchange& exchange, const Caller& /*caller*/) {
  return exchange.reply_json(200, json::object{{"status", "ok"}});
}

Task<> readiness(Service& service, Exchange& exchange, const Caller& /*caller*/) {
  const bool is_ready = service.dispatcher.is_ready() && !service.is_draining;
  return exchange.reply_json(is_ready ? 200 : 503, state_of(service));
}

Task<> openapi(Service& service, Exchange& exchange, const Caller& /*caller*/) {
  return exchange.reply(200, http::kJson, std::string(service.assets.at("openapi.json")));
}

Task<> metrics(Service& service, Exchange& exchange, const Caller& /*caller*/) {
  return exchange.reply(
      200, "text/plain; version=0.0.4; charset=utf-8",
      service.metrics.render(service.dispatcher, service.connections, service.audit.lost()));
}

Task<> status(Service& service, Exchange& exchange, const Caller& caller) {
  const Admission& admission = service.dispatcher.admission();
  const Pool& pool = service.dispatcher.pool();
  std::optional<Error> problem = service.dispatcher.obstacle();
  json::array pools;
  for (const Pool::Level& level : pool.levels()) {
    pools.emplace_back(json::object{{"image", to_utf8(level.image)},
                                    {"language", name_of(level.language)},
                                    {"memory_mb", level.size.memory_mb},
                                    {"cpus", level.size.cpus},
                                    {"disk_mb", level.size.disk_mb},
                                    {"ready", level.ready},
                                    {"size", pool.size()}});
    if (!problem) problem = level.problem;
  }
  const Resources& capacity = admission.limits().capacity;
  json::object report = state_of(service);
  report.insert({{"version", CLOCHE_VERSION},
                 {"key", caller.tenant.name},
                 {"running", admission.running()},
                 {"queued", admission.queued()}});
  report["capacity"] =
      json::object{{"cpus", capacity.millicpus / 1000}, {"memory_mb", capacity.memory_mb}};
  report["ceilings"] = json::object{{"timeout", caller.ceilings.max_timeout},
                                    {"memory_mb", caller.ceilings.max_memory_mb},
                                    {"disk_mb", caller.ceilings.max_disk_mb},
                                    {"cpus", caller.ceilings.max_cpus}};
  report["pools"] = std::move(pools);
  report["problem"] = problem ? to_json(*problem)["error"] : json::value();
  return exchange.reply_json(200, report);
}

struct Route {
  std::string_view method, path;
  Task<> (*handle)(Service&, Exchange&, const Caller&);
  bool is_open = false;  // To callers who have not said who they are.
};

constexpr auto kRoutes = std::to_array<Route>({
    {"POST", "/execute", execute},
    {"GET", "/v1/status", status},
    {"GET", "/metrics", metrics},
    {"GET", "/healthz", health, true},
    {"GET", "/readyz", readiness, true},
    {"GET", "/openapi.json", openapi, true},
});

Task<> route(Service& service, Exchange& exchange, http::Fields& refusal_fields) {
  if (const auto& flaw = exchange.flaw()) throw Error(*flaw);
  if (service.is_draining) exchange.close_afterwards();
  const http::Head& head = exchange.head();
  service.access.screen(head);
  const auto* found = std::ranges::find(kRoutes, exchange.path(), &Route::path);
  if (found == kRoutes.end()) {
    fail(Fault::NotFound, "there is no route ", quote(exchange.path()), "; see /openapi.json");
  }
  if (found->method != (head.method == "HEAD" ? "GET" : head.method)) {
    refusal_fields.emplace_back("Allow", found->method == "GET" ? "GET, HEAD" : found->method);
    fail(Fault::MethodNotAllowed, found->path, " does not take ", quote(head.method), "; use ",
         found->method);
  }
  const Caller caller =
      found->is_open ? Caller() : service.access.identify(exchange.socket(), head);
  if (!found->is_open) exchange.admit(caller.tenant.name);
  co_await found->handle(service, exchange, caller);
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
