// Serves one connection of a guest's to a registry, or to a host that has a secret. It opens the
// guest's TLS, checks each request, and adds the credentials that the guest does not have.
#pragma once

#include "http/certificate_authority.h"
#include "http/connection.h"
#include "http/forward.h"
#include "net/egress.h"

namespace cloche::net {

class Proxy {
 public:
  using Deny = std::function<void(std::string reason)>;

  // `site` is what the guest has dialled. The first argument must outlive the proxy.
  Proxy(Egress& egress, Site site, Deny deny);

  // False if the server does not answer. A registry is dialled only once a request says which it
  // is. Throws Refusal.
  Task<bool> connect();
  Task<> serve(Stream& guest, http::CertificateAuthority& authority);

 private:
  struct Upstream {
    explicit Upstream(Site site, Dialer::HttpRoute route);

    Site site;
    bool is_proxy;
    std::string proxy_authorization;
    http::Connection connection;
    std::unique_ptr<http::Reader> reader;
    bool is_used = false;
    bool is_for_registry = false;
  };

  // `registry` is null for the site itself. These two throw Refusal.
  Task<std::unique_ptr<Upstream>> dial(const Registry* registry) const;
  std::optional<Registry> prepare(http::Head& request);
  void prepare_for(const Registry& registry, http::Head& request);

  Task<> until_upstream_closes();
  // False if the connection must end.
  Task<bool> answer(http::Reader& guest);
  Task<> pass_on(http::Head request, const Registry* registry, http::Reader& guest,
                 http::Forwarded& outcome);

  Egress& egress_;
  Site site_;
  Deny deny_;
  Secrets secrets_;
  Mask mask_;  // For the current request.
  std::unique_ptr<Upstream> upstream_;
};

}  // namespace cloche::net
