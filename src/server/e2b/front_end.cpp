#include "server/e2b/front_end.h"

#include "server/core/port_proxy.h"
#include "server/e2b/connect.h"

namespace cloche::server::e2b {
namespace {

constexpr uint16_t kEnvdPort = 49983, kInterpreterPort = 49999;
constexpr const char* kTrafficField = "e2b-traffic-access-token";
// The first segments of the paths of E2B's API.
constexpr auto kApiRoots =
    std::to_array<std::string_view>({"default-templates", "sandboxes", "secrets", "snapshots",
                                     "templates", "unstable", "v2", "v3", "volumes"});

Routes joined(std::initializer_list<Routes (*)()> lists) {
  Routes routes;
  for (const auto list : lists) std::ranges::move(list(), std::back_inserter(routes));
  return routes;
}

const Route& route_for(const Routes& routes, const Exchange& exchange) {
  for (const Route& route : routes) {
    if (route.method == exchange.head().method && matches_route(route.path, exchange.path()))
      return route;
  }
  // A 404 would tell the client that some sandbox or template does not exist.
  fail(Fault::MethodNotAllowed, "Cloche does not serve E2B's ", printable(exchange.head().method),
       ' ', printable(exchange.path()));
}

// The clients look for these words.
[[noreturn]] void fail_as_gone(std::string_view id, std::string_view cause) {
  fail(Fault::SessionEnded, "the sandbox ", quote(id), " was not found: ", cause);
}

bool is_for_api(const Exchange& exchange) {
  const auto segments = split(exchange.path(), '/');
  return segments.size() > 1 && std::ranges::count(kApiRoots, segments[1]) > 0;
}

Task<> reply_with_error(Exchange& exchange, const Error& error) {
  int status = http_status_of(error);
  if (error.fault() == Fault::SessionEnded) status = is_for_api(exchange) ? 404 : 502;
  if (error.fault() == Fault::MethodNotAllowed) status = 501;
  if (status == 409 && error.system_error() != EEXIST)
    status = error.system_error() == ENOSPC ? 507 : 400;
  http::Fields fields;
  if (error.retry_after() > 0) fields.emplace_back("Retry-After", cat(error.retry_after()));
  std::string message = to_utf8(error.what());
  if (status == 502 && message.find("was not found") == std::string::npos)
    message.insert(0, "the sandbox was not found: ");
  const bool is_rpc =
      exchange.path().starts_with("/process.") || exchange.path().starts_with("/filesystem.");
  if (is_rpc && status != 501 && status != 502)
    return exchange.reply_json(status, connect_error(error), std::move(fields));
  return exchange.reply_json(status, boost::json::object{{"code", status}, {"message", message}},
                             std::move(fields));
}

bool has_token(const http::Head& head, const char* field, const SessionSpec& spec,
               std::string_view purpose) {
  return is_same_secret(head.field(field), token_for(spec, purpose));
}

// The token for traffic opens every port but the daemon's.
bool has_token_for(const Exchange& exchange, const SessionSpec& spec, uint16_t port) {
  const http::Head& head = exchange.head();
  const bool has_own = has_token(head, "x-access-token", spec, "envd");
  if (port == kEnvdPort) return has_own || is_signed_for(exchange, spec);
  return (port == kInterpreterPort && has_own) || has_token(head, kTrafficField, spec, "traffic");
}

bool has_cloches_credentials(http::Head head) {
  const PortTokens tokens = take_tokens(head);
  return Access::offers_key(head) || !tokens.in_query.empty() || !tokens.in_cookies.empty();
}

}  // namespace

FrontEnd::FrontEnd(Service& service)
    : service_(service),
      api_(joined({sandbox_routes, listing_routes, template_routes})),
      envd_(joined({process_routes, path_routes, watch_routes, file_routes})),
      interpreter_(interpreter_routes()) {}

Task<bool> FrontEnd::answer(Exchange& exchange) {
  if (exchange.error()) co_return false;
  std::optional<Error> error;
  try {
    co_return co_await route(exchange);
  } catch (const std::exception& failure) {
    error = as_error(failure);
    if (error->fault() == Fault::ConnectionLost) throw;
  }
  // The clients take a stream that stops short to mean that the sandbox may have gone, but only if
  // its TLS is closed properly.
  if (exchange.has_replied()) exchange.close_afterwards();
  if (exchange.has_replied()) co_return true;
  service_.metrics.count(*error);
  co_await reply_with_error(exchange, *error);
  co_return true;
}

Task<bool> FrontEnd::route(Exchange& exchange) {
  const http::Head& head = exchange.head();
  if (const auto port = service_.port_hosts.find(head.field("host")))
    co_return co_await serve_sandbox(exchange, *port, true);
  if (head.fields.contains("e2b-sandbox-id") && !is_for_api(exchange)) {
    const SessionPort port{
        head.field("e2b-sandbox-id"),
        parse_number<uint16_t>(head.field("e2b-sandbox-port")).value_or(kEnvdPort)};
    co_return co_await serve_sandbox(exchange, port, false);
  }
  if (exchange.path() == "/files")
    co_return co_await serve_sandbox(exchange, signer_of(exchange), false);
  if (!is_for_api(exchange)) co_return false;
  co_await serve_api(exchange);
  co_return true;
}

// With E2B_SANDBOX_URL, a signed URL does not name its sandbox.
SessionPort FrontEnd::signer_of(const Exchange& exchange) const {
  for (const SessionInfo& session : service_.sessions.known_sessions(nullptr).sessions) {
    if (is_sandbox(session) && is_signed_for(exchange, session.spec))
      return {session.id, kEnvdPort};
  }
  fail(Fault::Unauthenticated, "the URL's signature fits no sandbox; ask for a new URL");
}

Task<> FrontEnd::serve_api(Exchange& exchange) {
  Access& access = service_.access;
  const http::Head& head = exchange.head();
  const bool is_upload =
      head.method == "PUT" && matches_route("/templates/{}/files/{}", exchange.path());
  std::optional<Caller> caller;
  if (is_upload) {
    if (const auto owner = uploader_of(exchange, builds_)) caller = access.caller_named(*owner);
    if (!caller) fail(Fault::Unauthenticated, "the URL for this upload has expired; build again");
  } else {
    access.check_origin(head);
    caller = access.identify(exchange.connection(), head);
  }
  const std::string& name = caller->tenant.name;
  exchange.admit(name);
  const Route& found = route_for(api_, exchange);
  if (service_.is_draining && head.method != "DELETE") throw shutdown_error();
  const auto segments = split(found.path, '/');
  const auto place = std::ranges::find(segments, "{sandbox}");
  const std::string sandbox(place != segments.end() ? exchange.segment(place - segments.begin() - 1)
                                                    : "");
  if (place != segments.end() && sandbox.empty()) fail_as_gone(sandbox, "give its id");
  const std::function<bool()> is_admitted = [&] {
    return is_upload || access.still_admits(name, exchange.connection(), head);
  };
  co_await either(handle(found, exchange, *caller, sandbox), service_.until_revoked(is_admitted));
}

// A sandbox that is resumed and forked could otherwise keep the internet for ever.
Task<std::shared_ptr<Session>> FrontEnd::find(std::string id, const Caller& caller) {
  co_await service_.load_if_saved(id, caller);
  auto session = service_.sessions.find(id, caller.tenant);
  if (session->spec().annotation.empty()) fail_as_gone(id, "it is a session of Cloche's own API");
  net::Outgoing outgoing = static_cast<const net::Outgoing&>(session->spec().sandbox.network);
  const bool has_hosts =
      outgoing.allowed_domains ? !outgoing.allowed_domains->empty() : outgoing.is_open();
  if (has_hosts && !caller.ceilings.e2b_internet) {
    outgoing.allowed_domains.emplace();
    co_await session->network().set_outgoing(std::move(outgoing));
  }
  co_return session;
}

Task<> FrontEnd::handle(const Route& route, Exchange& exchange, const Caller& caller,
                        std::string sandbox) {
  exchange.known_parameters = route.parameters;
  Request request(service_, exchange, caller, builds_, usage_);
  if (!sandbox.empty()) request.session = co_await find(sandbox, caller);
  co_await route.handle(request);
}

// A port of the code's own needs no token, if both the client and the operator have said so.
Task<bool> FrontEnd::serve_sandbox(Exchange& exchange, SessionPort port, bool is_by_host) {
  const http::Head& head = exchange.head();
  const bool is_ours = port.port == kEnvdPort || port.port == kInterpreterPort;
  const auto found = co_await service_.sessions.look_up(port.session);
  if (is_by_host && (found ? !is_sandbox(*found) : !is_ours)) co_return false;
  if (!found || !is_sandbox(*found))
    fail_as_gone(port.session, "it was killed, or its timeout has passed");
  const SessionSpec& spec = found->spec;
  const std::string owner = found->owner;
  const auto caller = service_.access.caller_named(owner);
  if (!caller) fail(Fault::Unauthenticated, "the sandbox's key has been revoked");
  const bool is_let_in = has_token_for(exchange, spec, port.port);
  const bool is_public = !is_let_in && !is_ours && Annotation::of(spec).is_public &&
                         caller->ceilings.allow_ports == true;
  if (!is_let_in && !is_public) {
    if (is_ours)
      fail(Fault::Unauthenticated,
           "the sandbox's access token is missing or wrong; connect to it again");
    if (is_by_host && has_cloches_credentials(head)) co_return false;
    fail(Fault::Forbidden, "this port needs the sandbox's token in the header ", kTrafficField,
         Annotation::of(spec).is_public ? ", unless the server's setting allow_ports is set" : "");
  }
  if (is_paused(*found) && !Annotation::of(spec).auto_resume)
    fail_as_gone(port.session, "it is paused; connect to it");
  exchange.admit(owner);
  if (service_.is_draining) throw shutdown_error();
  const std::function<bool()> is_admitted = [&] {
    const auto now = service_.access.caller_named(owner);
    return now && (!is_public || now->ceilings.allow_ports == true);
  };
  co_await either(enter(exchange, *caller, port), service_.until_revoked(is_admitted));
  co_return true;
}

Task<> FrontEnd::enter(Exchange& exchange, const Caller& caller, const SessionPort& port) {
  const auto session = co_await find(port.session, caller);
  if (is_paused(session->info())) {
    const int64_t timeout = std::max(Annotation::of(session->spec()).timeout, Annotation().timeout);
    co_await resume(*session, timeout, caller.ceilings);
  }
  if (port.port == kEnvdPort || port.port == kInterpreterPort) {
    const Route& found = route_for(port.port == kEnvdPort ? envd_ : interpreter_, exchange);
    co_return co_await handle(found, exchange, caller, port.session);
  }
  http::Head request = exchange.head();
  take_tokens(request);
  request.remove_lines(kTrafficField);
  if (has_token(request, "x-access-token", session->spec(), "envd"))
    request.remove_lines("x-access-token");
  const std::string no_cookie;
  co_await pass_to_port(service_, exchange, port, caller, std::move(request), no_cookie);
}

}  // namespace cloche::server::e2b
