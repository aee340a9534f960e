// The host names and the signed URLs by which a session's ports are reached through the server.
//
// Each port of each session has a name of its own, PORT-SESSION.DOMAIN. So its pages share an
// origin with neither the API nor another sandbox.
#pragma once

#include "http/address.h"
#include "http/parser.h"

namespace cloche::server {

struct SessionPort {
  std::string session;
  uint16_t port = 0;
};

class PortHosts {
 public:
  // `pattern` is the setting port_url. Throws InvalidConfig.
  PortHosts(const std::string& pattern, http::Address listening_on);

  // Nothing unless the HOST[:PORT] is one of these names.
  [[nodiscard]] std::optional<SessionPort> find(std::string_view authority) const;
  // Without port_url, the URL has the port of `api_authority`, so that it works through a tunnel.
  // Throws InvalidRequest if the server has no address for a browser.
  [[nodiscard]] std::string origin_of(const SessionPort& port,
                                      std::string_view api_authority) const;
  // What follows the first dot of those names, with the port. It throws as `origin_of` does.
  [[nodiscard]] std::string domain(std::string_view api_authority) const;
  [[nodiscard]] bool is_configured() const { return is_configured_; }
  [[nodiscard]] bool has_tls() const { return address_.tls; }

 private:
  http::Address address_;  // Its host is the domain, with a dot in front.
  bool is_configured_;
};

// The name of the query parameter, and of the cookie.
inline constexpr std::string_view kPortToken = "cloche_token";

std::string sign_port(const SessionPort& port, int64_t expiry, std::string_view key);
// In Unix seconds. Nothing unless `sign_port` has made the token, for this port.
std::optional<int64_t> expiry_of(std::string_view token, const SessionPort& port,
                                 std::string_view key);

struct PortTokens {
  std::string in_query;
  std::vector<std::string> in_cookies;  // A page may have set more than one.
};
// Removes them from the head's target and lines, so that the sandbox does not get them.
PortTokens take_tokens(http::Head& head);

}  // namespace cloche::server
