// What a request asks of the network, and what its result tells.
#pragma once

#include "net/ip.h"
#include "net/port.h"

namespace cloche::net {

// The operator's part in every sandbox's network.
struct Settings {
  std::vector<Range> allowed_ranges;
  std::string proxy, no_proxy;  // As in HTTPS_PROXY and NO_PROXY.
  std::string extra_ca;         // A path.
};

struct Access {
  std::optional<bool> allow_network;
  std::optional<std::vector<std::string>> allowed_domains;
  std::vector<PortMapping> ports;

  [[nodiscard]] bool goes_out() const { return allow_network.value_or(false) || allowed_domains; }
  [[nodiscard]] bool is_closed() const { return !goes_out() && ports.empty(); }
};

struct Denial {
  std::string host;
  uint16_t port = 0;
  std::string reason;

  bool operator==(const Denial&) const = default;
};

}  // namespace cloche::net
