// Where a sandbox may connect to. Each check returns its objection, or "" if it has none.
#pragma once

#include <vector>

#include "net/ip.h"

namespace cloche::net {

// In lower case and ASCII, without a final dot. Nothing if it cannot be a host's name.
std::optional<std::string> normal_name(std::string_view text);

// An entry of `allowed_domains`.
struct Domain {
  // Throws InvalidRequest.
  static Domain parse(std::string_view text);

  std::string name;
  bool is_wildcard = false;  // It then stands for the names beneath it, and not for itself.
  uint16_t port = 0;         // Zero is any.
};

class Policy {
 public:
  // With no `domains`, any public host is allowed. `ranges` count as public.
  Policy(const std::optional<std::vector<std::string>>& domains, std::vector<Range> ranges);

  [[nodiscard]] bool has_allowlist() const { return domains_.has_value(); }
  // `host` is whatever the guest sent. Port zero asks whether any port is allowed.
  [[nodiscard]] std::string check_host(std::string_view host, uint16_t port) const;
  // `own` are this host's addresses.
  [[nodiscard]] std::string check_address(const Ip& address, const std::vector<Ip>& own) const;

 private:
  std::optional<std::vector<Domain>> domains_;
  std::vector<Range> ranges_;
};

}  // namespace cloche::net
