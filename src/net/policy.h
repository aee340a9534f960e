// Where a sandbox may connect to. Each check returns the reason for refusing, or "" to allow.
#pragma once

#include <vector>

#include "net/ip.h"

namespace cloche::net {

// In lower case and ASCII, without a final dot. Nothing if it cannot be a host's name.
std::optional<std::string> normalize_hostname(std::string_view text);

// An entry of `allowed_domains`.
struct Domain {
  // Throws InvalidRequest, which names the request's `field`.
  static Domain parse(std::string_view text, std::string_view field = "allowed_domains");

  // `host` must be normalized.
  [[nodiscard]] bool covers(const std::string& host) const {
    return is_wildcard ? host.ends_with('.' + name) : host == name;
  }

  std::string name;
  bool is_wildcard = false;  // Matches the subdomains of `name`, but not `name` itself.
  uint16_t port = 0;         // Zero allows any port.
};

class Policy {
 public:
  // With no `domains`, any public host is allowed. `ranges` count as public.
  Policy(const std::optional<std::vector<std::string>>& domains, std::vector<Range> ranges);

  // Adds to the allowlist, if there is one.
  void allow(const Domain& domain) {
    if (domains_) domains_->push_back(domain);
  }
  // Replaces the reason for refusing a name that is not on the allowlist.
  void explain_refusals(std::string reason) { unlisted_ = std::move(reason); }

  [[nodiscard]] bool has_allowlist() const { return domains_.has_value(); }
  // `host` is whatever the guest sent. Port zero asks whether any port is allowed.
  [[nodiscard]] std::string check_host(std::string_view host, uint16_t port) const;
  // `own` are this host's addresses.
  [[nodiscard]] std::string check_address(const Ip& address, const std::vector<Ip>& own) const;

 private:
  std::optional<std::vector<Domain>> domains_;
  std::vector<Range> ranges_;
  std::string unlisted_ = "it is not in allowed_domains";
};

}  // namespace cloche::net
