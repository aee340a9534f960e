#include "server/core/port_hosts.h"

#include "api/names.h"
#include "base/authority.h"
#include "base/hash.h"

namespace cloche::server {
namespace {

constexpr size_t kSessionIdSize = 32;

// Returns `list` without the items that set the token, whose values it adds to `tokens`.
std::string without_tokens(std::string_view list, char separator,
                           std::vector<std::string>& tokens) {
  const std::string start = cat(kPortToken, '=');
  std::vector<std::string_view> kept;
  for (const std::string_view item : split(list, separator)) {
    if (trim(item).starts_with(start)) {
      tokens.emplace_back(trim(item).substr(start.size()));
    } else {
      kept.push_back(item);
    }
  }
  return std::string(trim(join(kept, std::string(1, separator))));
}

// Returns the first token that `url` had, or "".
std::string take_from_query(std::string& url) {
  const size_t mark = url.find('?');
  if (mark == std::string::npos) return "";
  std::vector<std::string> found;
  const std::string query = without_tokens(url.substr(mark + 1), '&', found);
  if (found.empty()) return "";
  url = url.substr(0, mark) + (query.empty() ? "" : '?' + query);
  return found[0];
}

}  // namespace

PortHosts::PortHosts(const std::string& pattern, http::Address listening_on)
    : address_(std::move(listening_on)), is_configured_(!pattern.empty()) {
  address_.host = "*.localhost";
  if (is_configured_) address_ = http::Address::parse(pattern, "port_url");
  if (!address_.host.starts_with("*.") || !is_made_of(address_.host.substr(1), ".-") ||
      !address_.prefix.empty() || (is_configured_ && !pattern.starts_with("http"))) {
    fail(Fault::InvalidConfig, "port_url is ", quote(pattern),
         "; write it like https://*.preview.example.com");
  }
  address_.host.erase(0, 1);
}

std::optional<SessionPort> PortHosts::find(std::string_view authority) const {
  const std::string host = host_in(authority);
  if (!host.ends_with(address_.host)) return std::nullopt;
  const auto parts =
      split(std::string_view(host).substr(0, host.size() - address_.host.size()), '-');
  const uint16_t port = parse_number<uint16_t>(parts[0]).value_or(0);
  if (parts.size() != 2 || port == 0 || parts[1].size() != kSessionIdSize ||
      !is_made_of(parts[1], ""))
    return std::nullopt;
  return SessionPort{std::string(parts[1]), port};
}

std::string PortHosts::origin_of(const SessionPort& port, std::string_view api_authority) const {
  return cat(address_.tls ? "https://" : "http://", port.port, '-', port.session, '.',
             domain(api_authority));
}

std::string PortHosts::domain(std::string_view api_authority) const {
  if (address_.is_unix()) {
    refuse("this server has no address that a browser could reach; use `expose`, or a server ",
           "that listens on a port");
  }
  std::string number = address_.port;
  const auto asked = parse_number<uint16_t>(split(api_authority, ':').back());
  if (!is_configured_ && asked) number = cat(*asked);
  const bool is_usual = number == (address_.tls ? "443" : "80");
  return cat(address_.host.substr(1), is_usual ? "" : ':' + number);
}

std::string sign_port(const SessionPort& port, int64_t expiry, std::string_view key) {
  const std::string signature = signature_of(cat(port.session, ' ', port.port, ' ', expiry), key);
  return cat(expiry, '.', signature.substr(0, 32));
}

std::optional<int64_t> expiry_of(std::string_view token, const SessionPort& port,
                                 std::string_view key) {
  const auto expiry = parse_number<int64_t>(split(token, '.')[0]);
  const std::string right = sign_port(port, expiry.value_or(0), key);
  return is_same_secret(token, right) ? expiry : std::nullopt;
}

PortTokens take_tokens(http::Head& head) {
  PortTokens tokens;
  tokens.in_query = take_from_query(head.target);
  for (auto& [name, value] : head.lines) {
    if (lowercase(name) == "cookie") value = without_tokens(value, ';', tokens.in_cookies);
    if (lowercase(name) == "referer") take_from_query(value);
  }
  std::erase_if(head.lines, [](const auto& line) {
    return line.second.empty() && lowercase(line.first) == "cookie";
  });
  return tokens;
}

}  // namespace cloche::server
