#include "net/egress.h"

#include "net/secrets.h"

namespace cloche::net {
namespace {

constexpr size_t kMostRedirects = 512;
constexpr size_t kLongestRedirect = 4 * kKiB;

std::optional<std::vector<std::string>> allowlist_of(const Outgoing& outgoing) {
  return outgoing.is_open() ? outgoing.allowed_domains : std::vector<std::string>();
}

}  // namespace

Egress::Egress(const Outgoing& outgoing, const Settings& settings, ProxySettings proxy)
    : settings_(settings),
      proxy_(std::move(proxy)),
      secrets_(outgoing.secrets),
      policy_(allowlist_of(outgoing), settings.allowed_ranges) {
  for (const auto& [name, secret] : secrets_) {
    for (const std::string& host : secret.hosts)
      policy_.allow(secret_hosts_.emplace_back(secret_host(host, name), name).first);
  }
  if (!outgoing.goes_out()) policy_.explain_refusals("the network is off");
  if (outgoing.allow_registries)
    policy_.explain_refusals("it is neither a registry nor in allowed_domains");
}

std::optional<Site> Egress::proxied_site(const std::string& host, uint16_t port) const {
  if (const Registry* registry = registry_at(host, port)) return registry->shown.site;
  const Site site{.has_tls = true, .host = normalize_hostname(host).value_or(""), .port = port};
  return secrets_for(site).empty() ? std::nullopt : std::optional(site);
}

Secrets Egress::secrets_for(const Site& site) const {
  Secrets found;
  for (const auto& [domain, name] : secret_hosts_) {
    if (site.has_tls && domain.port == site.port && domain.covers(site.host))
      found[name] = secrets_.at(name);
  }
  return found;
}

const Registry* Egress::find(const std::function<bool(const Registry&)>& matches) const {
  if (!proxy_.registries) return nullptr;
  const auto& named = proxy_.registries->folders;
  if (const auto found = std::ranges::find_if(named, matches); found != named.end()) return &*found;
  const auto found = std::ranges::find_if(redirects_, matches);
  return found != redirects_.end() ? &*found : nullptr;
}

const Registry* Egress::registry_at(const std::string& host, uint16_t port) const {
  const std::string name = normalize_hostname(host).value_or(host);
  return find([&](const Registry& registry) {
    const Site& site = registry.shown.site;
    return site.host == name && (port == 0 || site.port == port);
  });
}

const Registry* Egress::registry_for(const Site& site, std::string_view target) const {
  return find([&](const Registry& registry) {
    return registry.shown.site == site && registry.real_target(target);
  });
}

// As for pip and npm, credentials follow a redirect only on the same site.
void Egress::allow_redirect(const Registry& from, std::string_view location) {
  const bool is_relative = location.starts_with('/') && !location.starts_with("//");
  const auto url = is_relative ? Url{from.shown.site, std::string(split(location, '?')[0])}
                               : Url::parse(location);
  if (!url || url->path.ends_with('/') || url->path.size() > kLongestRedirect ||
      registry_for(url->site, url->path) != nullptr)
    return;
  Registry target = from;
  target.shown = target.real = *url;
  if (url->site == from.shown.site || url->site == from.real.site) {
    target.real.site = from.real.site;
    target.account_folder.clear();
  } else if (policy_.check_host(url->site.host, url->site.port).empty()) {
    return;
  } else {
    target = {
        .shown = *url, .real = *url, .tls = from.tls, .proxy = from.proxy, .is_trusted = false};
  }
  redirects_.push_front(std::move(target));
  if (redirects_.size() > kMostRedirects) redirects_.pop_back();
}

}  // namespace cloche::net
