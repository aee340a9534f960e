// Where one sandbox may connect to, and which of its connections go through the proxy. A session
// gets a new one at each `set_network`.
#pragma once

#include <deque>

#include "net/dialer.h"
#include "net/registries.h"

namespace cloche::net {

// What the proxy needs, and is slow to find out. Sandboxes share it.
struct ProxySettings {
  http::TlsContext tls;  // For the hosts that are not registries.
  std::shared_ptr<const Registries> registries;
};

class Egress {
 public:
  // `settings` must outlive it. Throws InvalidConfig.
  Egress(const Outgoing& outgoing, const Settings& settings, ProxySettings proxy);
  Egress(const Egress&) = delete;

  [[nodiscard]] const Policy& policy() const { return policy_; }
  [[nodiscard]] const Dialer& dialer() const { return dialer_; }
  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] const ProxySettings& proxy() const { return proxy_; }

  // `host` is whatever the guest sent. Nothing if the connection is only relayed, or refused.
  [[nodiscard]] std::optional<Site> proxied_site(const std::string& host, uint16_t port) const;
  [[nodiscard]] Secrets secrets_for(const Site& site) const;
  // Port zero stands for any.
  [[nodiscard]] const Registry* registry_at(const std::string& host, uint16_t port) const;
  // The registry that has this target. The pointer is valid until the next wait.
  [[nodiscard]] const Registry* registry_for(const Site& site, std::string_view target) const;
  // Lets the code read the one URL to which a registry has redirected it.
  void allow_redirect(const Registry& from, std::string_view location);

 private:
  [[nodiscard]] const Registry* find(const std::function<bool(const Registry&)>& matches) const;

  const Settings& settings_;
  ProxySettings proxy_;
  Secrets secrets_;
  std::vector<std::pair<Domain, std::string>> secret_hosts_;  // With the secret's name.
  Policy policy_;
  Dialer dialer_{policy_, settings_};
  std::deque<Registry> redirects_;
};

}  // namespace cloche::net
