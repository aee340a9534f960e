// What a request asks of the network, and what its result tells.
#pragma once

#include <map>

#include "net/ip.h"
#include "net/port.h"

namespace cloche::net {

// The operator's network settings, which apply to every sandbox.
struct Settings {
  std::vector<Range> allowed_ranges;
  std::string proxy, no_proxy;             // As in HTTPS_PROXY and NO_PROXY.
  std::string extra_ca;                    // A path.
  std::vector<std::string> registry_urls;  // Beside those of pip, npm and apt.
};

// A value that the code can send to some hosts, but never has.
struct Secret {
  std::string value;  // Empty if it is not known, as in a saved session.
  std::vector<std::string> hosts;
  bool is_operators = false;  // The request only named it.

  bool operator==(const Secret&) const = default;
};
using Secrets = std::map<std::string, Secret>;  // By the name of the variable.

// What `set_network` replaces.
struct Outgoing {
  std::optional<bool> allow_network;
  std::optional<std::vector<std::string>> allowed_domains;
  bool allow_registries = false;
  Secrets secrets;

  // True if the code may connect to hosts for reasons of its own.
  [[nodiscard]] bool is_open() const { return allow_network.value_or(false) || allowed_domains; }
  [[nodiscard]] bool needs_proxy() const { return allow_registries || !secrets.empty(); }
  [[nodiscard]] bool goes_out() const { return is_open() || needs_proxy(); }
};

// What a session's guest has been given. Its checkpoints have that too, so it can never be undone.
struct GuestNetwork {
  bool is_on = false;
  std::string authority;  // The proxy's certificate authority, with its key.
};

struct Access : Outgoing {
  std::vector<PortMapping> ports;
  GuestNetwork guest;

  [[nodiscard]] bool is_closed() const { return !goes_out() && ports.empty(); }
};

struct Denial {
  std::string host;
  uint16_t port = 0;
  std::string reason;

  bool operator==(const Denial&) const = default;
};

}  // namespace cloche::net
