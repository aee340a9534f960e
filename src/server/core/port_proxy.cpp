#include "server/core/port_proxy.h"

namespace cloche::server {
namespace {

struct Visitor {
  Caller caller;
  std::optional<int64_t> expiry;  // Of its signed URL, if that is how it came in.
};

// A browser sends a cookie whichever page makes the request.
void refuse_other_sites(const PortHosts& hosts, const http::Head& head, const SessionPort& port) {
  const std::string origin = head.field("origin");
  const auto from = hosts.find(split(origin, '/').back());
  const bool is_from_elsewhere =
      head.field("sec-fetch-site").ends_with("-site") && head.field("sec-fetch-mode") != "navigate";
  if ((from && from->session == port.session) || (origin.empty() && !is_from_elsewhere)) return;
  fail(Fault::Forbidden, "a page of another site may not use this port; give it a signed URL");
}

std::optional<Caller> sharing_caller(const Access& access, const std::string& owner) {
  auto caller = access.caller_named(owner);
  return caller && caller->ceilings.allow_ports == true ? caller : std::nullopt;
}

// Beside a token, Authorization may be meant for the page, so the token is tried first.
Task<Visitor> identify(Service& service, const Exchange& exchange, const SessionPort& port,
                       PortTokens tokens) {
  const http::Head& head = exchange.head();
  const bool has_link = !tokens.in_query.empty();
  if (has_link) tokens.in_cookies = {tokens.in_query};
  if (!tokens.in_cookies.empty()) {
    if (!has_link) refuse_other_sites(service.port_hosts, head, port);
    const auto signer = co_await service.sessions.look_up(port.session);
    const auto caller = signer ? sharing_caller(service.access, signer->owner) : std::nullopt;
    for (const std::string& token : tokens.in_cookies) {
      const auto expiry = signer ? expiry_of(token, port, signer->spec.signing_key) : std::nullopt;
      if (caller && expiry > std::time(nullptr)) co_return Visitor{*caller, expiry};
    }
    if (has_link || !Access::offers_key(head))
      fail(Fault::Unauthenticated,
           "this URL has expired, or its session has ended; ask for a new one");
  }
  service.access.refuse_pages(head);
  co_return Visitor{service.access.identify(exchange.connection(), head)};
}

// Over TLS it also works in a frame of another site's page.
std::string cookie_for(const std::string& token, bool has_tls) {
  return cat(kPortToken, '=', token, "; Path=/; HttpOnly; ",
             has_tls ? "Secure; SameSite=None; Partitioned" : "SameSite=Lax");
}

// A page can read its own address, so a browser is sent on to the one without the token.
Task<> redirect_browser(Exchange& exchange, const std::string& target, const std::string& token,
                        bool has_tls) {
  const std::string url =
      cat(has_tls ? "https://" : "http://", exchange.head().field("host"), target);
  http::Fields fields = {{"Location", url}, {"Set-Cookie", cookie_for(token, has_tls)}};
  return exchange.reply(303, "text/plain", "", std::move(fields));
}

// Lets the page's later requests in, which do not have the token in their URLs.
class CookieSetter : public http::ResponseFilter {
 public:
  CookieSetter(const std::string& token, bool has_tls)
      : cookie_(token.empty() ? "" : cookie_for(token, has_tls)) {}

 private:
  void edit(http::Head& head) override {
    if (!cookie_.empty()) head.lines.emplace_back("Set-Cookie", cookie_);
    // A shared cache would go on serving the page to those who have no token.
    head.lines.emplace_back("Cache-Control", "private");
  }

  std::string cookie_;
};

Task<> until_expired(std::optional<int64_t> expiry) {
  auto waiting = expiry ? sleep_for((*expiry - std::time(nullptr)) * 1s) : forever();
  co_await std::move(waiting);
  fail(Fault::Unauthenticated, "this URL has expired; ask for a new one");
}

}  // namespace

Task<> pass_to_port(Service& service, Exchange& exchange, const SessionPort& port,
                    const Caller& caller, http::Head request, const std::string& token) {
  co_await service.load_if_saved(port.session, caller);
  SocketStream guest(service.sessions.find(port.session, caller.tenant)
                         ->sandbox()
                         .gateway()
                         .exposed()
                         .connect(port.port));
  http::Reader reader(guest, http::MessageKind::Response, http::kLargestForwardedHead);
  service.access.remove_keys(request, caller.tenant.name);
  request.replace_lines("X-Forwarded-Proto", service.port_hosts.has_tls() ? "https" : "http");
  CookieSetter filter(token, service.port_hosts.has_tls());
  try {
    co_return co_await exchange.forward(std::move(request), reader, filter);
  } catch (const Error&) {
    if (exchange.has_replied()) throw;
  }
  const std::string text = cat("Nothing answers HTTP on port ", port.port, " of the session.\n");
  co_await exchange.reply(502, "text/plain", text);
}

Task<> serve_port(Service& service, Exchange& exchange, SessionPort port) {
  http::Head request = exchange.head();
  const PortTokens tokens = take_tokens(request);
  const Visitor visitor = co_await identify(service, exchange, port, tokens);
  const std::string& name = visitor.caller.tenant.name;
  exchange.admit(name);
  if (service.is_draining) throw shutdown_error();
  if (!tokens.in_query.empty() && request.method == "GET" && request.target.starts_with('/') &&
      request.field("sec-fetch-dest") == "document") {
    co_return co_await redirect_browser(exchange, request.target, tokens.in_query,
                                        service.port_hosts.has_tls());
  }
  const std::function<bool()> is_admitted = [&] {
    return visitor.expiry
               ? sharing_caller(service.access, name).has_value()
               : service.access.still_admits(name, exchange.connection(), exchange.head());
  };
  auto passing =
      pass_to_port(service, exchange, port, visitor.caller, std::move(request), tokens.in_query);
  co_await either(std::move(passing),
                  either(service.until_revoked(is_admitted), until_expired(visitor.expiry)));
}

}  // namespace cloche::server
