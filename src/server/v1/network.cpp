// The routes that change a live session's network policy and ports.
#include "api/json/compound_fields.h"
#include "api/json/fields.h"
#include "api/json/requests.h"
#include "api/validation.h"
#include "server/v1/session_call.h"

namespace cloche::server {
namespace {

namespace json = boost::json;
using S = Schema;

constexpr int64_t kUsualUrlSeconds = 3600;

Task<json::object> described_after_change(SessionCall& call, Task<> change) {
  co_await std::move(change);
  call.service.audit.record("changed", call.session->info(), "", call.origin());
  co_return describe(*call.session);
}

Task<> set_network(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  const json::object body = co_await call.read_object();
  net::Outgoing outgoing = network_from(body, call.session->spec(), caller.ceilings);
  auto change = call.session->network().set_outgoing(std::move(outgoing));
  co_await call.respond_unless_stopped(described_after_change(call, std::move(change)));
}

Task<> renew_secrets(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  json::object given;
  const FieldReaders readers = {{"secrets", [&](const Field& in) { given["secrets"] = in.value; }}};
  co_await call.read_fields(readers);
  const SessionSpec& spec = call.session->spec();
  net::Outgoing outgoing = static_cast<const net::Outgoing&>(spec.sandbox.network);
  for (auto& [name, secret] : network_from(given, spec, caller.ceilings).secrets) {
    if (!outgoing.secrets.contains(name))
      refuse("the session has no secret ", name, "; add it with set_network");
    outgoing.secrets[name] = std::move(secret);
  }
  auto change = call.session->network().set_outgoing(std::move(outgoing));
  co_await call.respond_unless_stopped(described_after_change(call, std::move(change)));
}

Task<json::object> expose(SessionCall& call, net::PortMapping port) {
  auto change = assign(port, call.session->network().expose(port));
  json::object reply = co_await described_after_change(call, std::move(change));
  reply["port"] = to_json(std::vector{port}).at(0);
  co_return reply;
}

Task<> expose_port(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  net::Access wanted;
  const FieldReaders readers = {{"port", [&](const Field& in) { wanted.ports = {port_from(in)}; }}};
  co_await call.read_fields(readers);
  if (wanted.ports.empty())
    refuse(R"(the request has no port; send an object like {"port": 8000})");
  check_network_change(call.session->spec(), wanted, caller.ceilings);
  co_await call.respond_unless_stopped(expose(call, wanted.ports[0]));
}

uint16_t port_in_path(const Exchange& exchange) {
  const uint16_t port = parse_number<uint16_t>(exchange.segment(4)).value_or(0);
  if (port == 0) refuse(quote(exchange.segment(4)), " is not a port; give one from 1 to 65535");
  return port;
}

Task<> unexpose_port(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  const bool is_udp = net::parse_is_udp(call.query.text("protocol").value_or("tcp"));
  auto change = call.session->network().unexpose(port_in_path(exchange), is_udp);
  co_await call.respond_unless_stopped(described_after_change(call, std::move(change)));
}

Task<> sign_url(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  int64_t seconds = kUsualUrlSeconds;
  const FieldReaders readers = {{"expires_in", [&](const Field& in) {
                                   seconds = in.whole();
                                   if (seconds < 1 || seconds > kHighestCeilings.max_lifetime)
                                     in.expected("from 1 second to a year");
                                 }}};
  co_await call.read_fields(readers);
  const SessionPort port{call.session->id(), port_in_path(exchange)};
  const std::string origin = service.port_hosts.origin_of(port, exchange.head().field("host"));
  if (caller.ceilings.allow_ports != true) {
    refuse("signed URLs are forbidden here, as they need no key; send your key to ", origin,
           ", or have the setting allow_ports set");
  }
  const int64_t expiry = std::time(nullptr) + seconds + 1;
  const std::string token = sign_port(port, expiry, call.session->spec().signing_key);
  json::object reply;
  reply["url"] = cat(origin, "/?", kPortToken, '=', token);
  co_await call.respond_with(std::move(reply));
}

}  // namespace

// clang-format off
Routes network_routes() {
  const Schema protocol = S::among({"tcp", "udp"}).by_default("tcp");
  const Schema seconds = S::integer().between(1, static_cast<double>(kHighestCeilings.max_lifetime)).or_null();
  const Schema signing = S::object({{"expires_in", seconds.by_default(kUsualUrlSeconds).optional()}});
  return {
      {.method = "POST", .path = "/v1/sessions/{id}/network", .handle = set_network,
       .auth = Auth::Known, .id = "setNetwork",
       .summary = "Replace the network policy, and reset the connections that it forbids.",
       .request = {{request_schema(kSetNetwork).named("NetworkRequest").optional()}},
       .reply = {session_schema()}},
      {.method = "POST", .path = "/v1/sessions/{id}/secrets", .handle = renew_secrets,
       .id = "renewSecrets", .summary = "Give new values for secrets that the session has.",
       .request = {{S::object({{"secrets", secrets_schema()}})}}, .reply = {session_schema()}},
      {.method = "POST", .path = "/v1/sessions/{id}/ports", .handle = expose_port, .id = "expose",
       .summary = "Open a port of the guest's on the server's loopback.",
       .request = {{S::object({{"port", port_schema()}})}},
       .reply = {session_schema()}},
      {.method = "DELETE", .path = "/v1/sessions/{id}/ports/{number}", .handle = unexpose_port,
       .auth = Auth::Known, .id = "unexpose", .summary = "Close that port, and its connections.",
       .query = {{"protocol", protocol.optional()}}, .reply = {session_schema()}},
      {.method = "POST", .path = "/v1/sessions/{id}/ports/{number}/url", .handle = sign_url,
       .id = "portUrl", .summary = "A URL at which anyone can reach that port, until it expires.",
       .request = {{signing.optional()}},
       .reply = {reply_schema({{"url", S::string()}}).named("PortUrl")}},
  };
}
// clang-format on

}  // namespace cloche::server
