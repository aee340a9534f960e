// Opens the connections that a policy allows, directly or through the host's proxy.
#pragma once

#include <atomic>

#include "base/fd.h"
#include "io/async.h"
#include "net/access.h"
#include "net/policy.h"

namespace cloche::net {

// Why a connection was not made, in words for the caller. The guest never sees them.
struct Refusal : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Dialer {
 public:
  // Throws InvalidConfig for a proxy that cannot be used. `policy` must outlive it.
  Dialer(const Policy& policy, const Settings& settings);

  // A name that is not allowed is never looked up. It seems to exist, so we learn the port too.
  [[nodiscard]] Task<bool> exists(std::string host) const;
  // A non-blocking socket; none if the host does not answer. Throws Refusal.
  [[nodiscard]] Task<Fd> dial(std::string host, uint16_t port) const;

  // For plain HTTP. Many proxies refuse a tunnel for that, and take the request itself.
  struct HttpRoute {
    Fd socket;
    bool is_proxy = false;
    std::string proxy_authorization;
  };
  [[nodiscard]] Task<HttpRoute> dial_for_http(std::string host, uint16_t port) const;

 private:
  // The addresses that the policy allows. Throws Refusal.
  [[nodiscard]] Task<std::vector<Ip>> addresses_of(std::string host, uint16_t port) const;
  [[nodiscard]] Task<Fd> connect_to_proxy() const;
  [[nodiscard]] bool goes_by_proxy(const std::string& host) const;
  [[nodiscard]] Task<Fd> tunnel(std::string host, uint16_t port) const;

  const Policy& policy_;
  std::string proxy_host_, proxy_credentials_, no_proxy_;
  uint16_t proxy_port_ = 80;
  std::shared_ptr<std::atomic<int>> lookups_ = std::make_shared<std::atomic<int>>(0);
};

}  // namespace cloche::net
