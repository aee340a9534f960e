#include "server/router.h"

#include "server/core/port_proxy.h"
#include "server/openapi.h"
#include "server/sandbox_fusion/routes.h"
#include "server/v1/routes.h"

namespace cloche::server {
namespace {

Task<> send_openapi(Service& /*service*/, Exchange& exchange, const Caller& /*caller*/) {
  static const std::string document = to_text(openapi_document(all_routes()));
  return exchange.reply(200, http::kJson, document);
}

const Route& find_route(const Routes& routes, const Exchange& exchange,
                        http::Fields& refusal_fields) {
  const std::string& method = exchange.head().method;
  std::vector<std::string_view> allowed;
  for (const Route& route : routes) {
    if (!matches_route(route.path, exchange.path())) continue;
    // A session's replies may be streams, so its routes do not support HEAD.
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

Task<> handle(const Route& route, Service& service, Exchange& exchange, const Caller& caller) {
  if (route.path.starts_with("/v1/sessions/{id}") && route.id != "closeSession")
    co_await service.load_if_saved(std::string(exchange.segment(2)), caller);
  co_await route.handle(service, exchange, caller);
}

Task<> route(const Routes& routes, Service& service, Exchange& exchange,
             http::Fields& refusal_fields) {
  if (const auto& error = exchange.error()) throw Error(*error);
  if (const auto port = service.port_hosts.find(exchange.head().field("host")))
    co_return co_await serve_port(service, exchange, *port);
  service.access.check_origin(exchange.head());
  const Route& found = find_route(routes, exchange, refusal_fields);
  Caller caller;
  if (found.auth != Auth::Open) {
    caller = service.access.identify(exchange.connection(), exchange.head());
    exchange.admit(caller.tenant.name);
  }
  if (found.auth == Auth::Working && service.is_draining) throw shutdown_error();
  for (const auto& [name, schema] : found.query) exchange.known_parameters.push_back(name);
  auto handling = handle(found, service, exchange, caller);
  const auto is_admitted = [&] {
    return service.access.still_admits(caller.tenant.name, exchange.connection(), exchange.head());
  };
  if (found.auth != Auth::Open)
    handling = either(std::move(handling), service.until_revoked(is_admitted));
  co_await std::move(handling);
}

}  // namespace

Routes all_routes() {
  Routes routes;
  for (const auto list :
       {run_routes, judge_routes, session_routes, command_routes, checkpoint_routes, network_routes,
        file_routes, path_routes, image_routes, work_routes, status_routes, sandbox_fusion_routes})
    std::ranges::move(list(), std::back_inserter(routes));
  routes.push_back({.method = "GET",
                    .path = "/openapi.json",
                    .handle = send_openapi,
                    .auth = Auth::Open,
                    .id = "openapi",
                    .summary = "This document.",
                    .reply = {Schema::any_object()},
                    .may_stream = false});
  return routes;
}

Task<> answer(const Routes& routes, Service& service, Exchange& exchange) {
  std::optional<Error> error;
  http::Fields fields;
  try {
    co_return co_await route(routes, service, exchange, fields);
  } catch (const std::exception& failure) {
    error = as_error(failure);
    if (exchange.has_replied() || error->fault() == Fault::ConnectionLost) throw;
  }
  service.metrics.count(*error);
  co_await exchange.refuse(*error, std::move(fields));
}

}  // namespace cloche::server
