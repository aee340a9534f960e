#include "net/proxy.h"

#include "base/authority.h"
#include "net/secrets.h"

namespace cloche::net {
namespace {

constexpr Duration kHandshakeTime = 60s;
// Any other field might make a registry do more than send a file.
constexpr auto kRegistryFields = std::to_array<std::string_view>(
    {"accept", "accept-encoding", "cache-control", "if-modified-since", "if-none-match", "if-range",
     "pragma", "range", "user-agent"});

class MaskingFilter : public http::ResponseFilter {
 public:
  MaskingFilter(Mask& mask, std::function<void(const std::string&)> on_redirect)
      : mask_(mask), on_redirect_(std::move(on_redirect)) {}

 private:
  void edit(http::Head& head) override {
    is_websocket_ = head.status == 101;
    if (head.status / 100 == 3) on_redirect_(head.field("location"));
    if (mask_.is_empty()) return;
    for (auto& [name, value] : head.lines) {
      name = mask_.whole(name);
      value = mask_.whole(value);
    }
  }

  std::string pass(std::string bytes) override {
    if (mask_.is_empty()) return bytes;
    if (bytes.empty()) return mask_.finish();
    return is_websocket_ ? frames_.pass(bytes) : mask_.pass(bytes);
  }

  Mask& mask_;
  FrameMask frames_{mask_};
  std::function<void(const std::string&)> on_redirect_;
  bool is_websocket_ = false;
};

Task<> send_error(Stream& guest, int status, std::string text) {
  text = cat("cloche: ", text, '\n');
  const http::Fields fields = {{"Content-Type", "text/plain"},
                               {"Content-Length", cat(text.size())},
                               {"Connection", "close"}};
  text.insert(0, http::response_head(status, fields));
  co_await guest.write(text);
}

// A server may serve many sites, and would pass a secret to whichever one the request names.
void check_site(const http::Head& request, const Site& site) {
  const std::string field = request.field("host");
  const std::string host = host_in(field);
  if (normalize_hostname(host).value_or(host) != site.host || !is_made_of(field, ".-_:[]"))
    throw Refusal("its HTTP Host names another site");
  if (!request.target.starts_with('/') || request.method == "CONNECT")
    throw Refusal("its request is one for a proxy");
}

}  // namespace

Proxy::Upstream::Upstream(Site site, Dialer::HttpRoute route)
    : site(std::move(site)),
      is_proxy(route.is_proxy),
      proxy_authorization(std::move(route.proxy_authorization)),
      connection(std::move(route.socket)) {}

Proxy::Proxy(Egress& egress, Site site, Deny deny)
    : egress_(egress),
      site_(std::move(site)),
      deny_(std::move(deny)),
      secrets_(egress.secrets_for(site_)) {}

Task<bool> Proxy::connect() {
  if (egress_.registry_at(site_.host, site_.port) != nullptr) co_return true;
  upstream_ = co_await dial(nullptr);
  co_return upstream_ != nullptr;
}

// Null if the server does not answer.
Task<std::unique_ptr<Proxy::Upstream>> Proxy::dial(const Registry* registry) const {
  const bool is_registry = registry != nullptr;
  Settings settings = egress_.settings();
  if (is_registry && !registry->proxy.empty()) settings.proxy = registry->proxy;
  if (is_registry && registry->is_trusted) settings.allowed_ranges = all_addresses();
  const Policy any_host(std::nullopt, settings.allowed_ranges);
  const Dialer for_registry(any_host, settings);
  const Dialer& dialer = is_registry ? for_registry : egress_.dialer();
  const Site& site = is_registry ? registry->real.site : site_;

  Dialer::HttpRoute route;
  if (!site.has_tls && is_registry) {
    route = co_await dialer.dial_for_http(site.host, site.port);
  } else {
    route.socket = co_await dialer.dial(site.host, site.port);
  }
  if (!route.socket) co_return nullptr;
  auto upstream = std::make_unique<Upstream>(site, std::move(route));
  upstream->is_for_registry = is_registry;
  if (site.has_tls) {
    auto& tls = upstream->connection.start_tls(is_registry ? registry->tls : egress_.proxy().tls);
    try {
      const bool in_time = co_await within(kHandshakeTime, tls.connect(site.host));
      if (!in_time) co_return nullptr;
    } catch (const Error& error) {
      throw Refusal(cat("its TLS cannot be trusted: ", error.what()));
    }
  }
  upstream->reader = std::make_unique<http::Reader>(
      upstream->connection.stream(), http::MessageKind::Response, http::kLargestForwardedHead);
  co_return upstream;
}

// Returns the registry that the request is for, if any.
std::optional<Registry> Proxy::prepare(http::Head& request) {
  check_site(request, site_);
  request.replace_lines("Host", site_.authority());
  mask_ = {};
  for (const auto& [name, secret] : secrets_) mask_.add(secret.value);

  const bool only_reads = (request.method == "GET" || request.method == "HEAD") &&
                          request.content_length.value_or(0) == 0 &&
                          !request.fields.contains("transfer-encoding") &&
                          !request.fields.contains("upgrade");
  const bool is_allowed_anyway = egress_.policy().check_host(site_.host, site_.port).empty();
  const Registry* registry = only_reads ? egress_.registry_for(site_, request.target) : nullptr;
  if (is_allowed_anyway && request.fields.contains("authorization")) registry = nullptr;
  if (registry != nullptr) {
    prepare_for(*registry, request);
  } else if (is_allowed_anyway) {
    insert_secrets(secrets_, request, mask_);
  } else if (only_reads) {
    throw Refusal(cat(quote(split(request.target, '?')[0]),
                      " is outside the registry; the setting registry_urls can add it"));
  } else {
    throw Refusal("a registry can only be read");
  }
  return registry != nullptr ? std::optional(*registry) : std::nullopt;
}

void Proxy::prepare_for(const Registry& registry, http::Head& request) {
  std::erase_if(request.lines, [](const auto& line) {
    return std::ranges::count(kRegistryFields, lowercase(line.first)) == 0;
  });
  // A server makes its links from the Host, and the guest must be able to follow them.
  const bool is_renamed = is_loopback_host(registry.real.site.host);
  request.replace_lines("Host", (is_renamed ? site_ : registry.real.site).authority());
  if (registry.gets_credentials(request.target)) {
    request.replace_lines("Authorization", registry.authorization);
    for (const std::string& credential : registry.credentials) mask_.add(credential);
  }
  request.target = registry.real_target(request.target).value_or("/");
}

Task<> Proxy::serve(Stream& guest, http::CertificateAuthority& authority) {
  std::optional<http::TlsStream> tls;
  if (site_.has_tls) {
    auto accepting = tls.emplace(guest, authority.server_tls_for(site_.host)).accept();
    const bool is_secure = co_await survives(std::move(accepting));
    if (!is_secure) co_return co_await guest.close_write();  // A reset could lose the alert.
  }
  Stream& stream = tls ? *tls : guest;
  http::Reader reader(stream, http::MessageKind::Request, http::kLargestForwardedHead);
  for (bool goes_on = true; goes_on;) {
    co_await either(assign(goes_on, reader.has_message()), until_upstream_closes());
    if (goes_on) goes_on = co_await answer(reader);
  }
  // Unread input would turn the close into a reset, which could destroy the last response.
  co_await stream.close_write();
  while (true) {
    const std::string bytes = co_await guest.read();
    if (bytes.empty()) co_return;
  }
}

// It never returns. Between requests, a server has nothing to say but that it has closed.
Task<> Proxy::until_upstream_closes() {
  if (upstream_) {
    bool has_message = false;
    co_await survives(assign(has_message, upstream_->reader->has_message()));
    upstream_.reset();
  }
  co_await forever();
}

Task<bool> Proxy::answer(http::Reader& guest) {
  http::Forwarded outcome;
  int status = 400;
  std::string problem;
  try {
    http::Head request = co_await guest.head();
    status = 403;
    const auto registry = prepare(request);
    status = 502;
    const Registry* chosen = registry ? &*registry : nullptr;
    co_await pass_on(std::move(request), chosen, guest, outcome);
    if (!outcome.keeps_server) upstream_.reset();
    co_return outcome.keeps_client;
  } catch (const Refusal& refusal) {
    deny_(problem = refusal.what());
  } catch (const Error& error) {
    // A client tries again if a connection that it has used before just closes.
    const bool is_stale = upstream_ && upstream_->is_used && status == 502;
    if (error.fault() == Fault::GuestFailure || outcome.has_replied || is_stale) throw;
    problem = error.what();
  }
  if (status == 502) problem = "the request did not get an answer from " + site_.host;
  co_await send_error(guest.stream(), status, std::move(problem));
  co_return false;
}

Task<> Proxy::pass_on(http::Head request, const Registry* registry, http::Reader& guest,
                      http::Forwarded& outcome) {
  const Site& site = registry != nullptr ? registry->real.site : site_;
  if (!upstream_ || upstream_->site != site ||
      upstream_->is_for_registry != (registry != nullptr)) {
    upstream_.reset();
    upstream_ = co_await dial(registry);
  }
  if (!upstream_) throw Refusal("it does not answer");
  if (upstream_->is_proxy) request.target.insert(0, "http://" + site.authority());
  if (const std::string& credentials = upstream_->proxy_authorization; !credentials.empty()) {
    request.replace_lines("Proxy-Authorization", credentials);
    mask_.add(std::string(split(credentials, ' ').back()));
  }
  // A value that came back compressed could not be masked.
  if (!mask_.is_empty()) {
    request.replace_lines("Accept-Encoding", "identity");
    request.remove_lines("sec-websocket-extensions");
  }
  MaskingFilter filter(mask_, [&](const std::string& location) {
    if (registry != nullptr) egress_.allow_redirect(*registry, location);
  });
  co_await http::forward(std::move(request), guest, *upstream_->reader, filter, outcome);
  upstream_->is_used = true;
}

}  // namespace cloche::net
