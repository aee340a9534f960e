#include "net/dialer.h"

#include <ifaddrs.h>
#include <netdb.h>

#include <algorithm>
#include <thread>

#include "base/authority.h"
#include "base/base64.h"
#include "base/error.h"
#include "http/message.h"
#include "io/sockets.h"

namespace cloche::net {
namespace {

constexpr int kMostLookups = 1024;
constexpr int kMostOwnLookups = 16;  // Per sandbox, so that others can still resolve names.
constexpr Duration kLastTry = 30s;
constexpr Duration kEarlyTry = 2s;  // While there are other addresses.

// Nothing can interrupt getaddrinfo, and the guest picks the name. So nobody waits for its thread.
Task<std::vector<Ip>> resolve(std::string host, std::shared_ptr<std::atomic<int>> own) {
  if (const auto address = Ip::parse(host)) co_return std::vector{*address};
  static std::atomic<int> lookups = 0;
  while (lookups >= kMostLookups || *own >= kMostOwnLookups) co_await sleep_for(20ms);
  Pipe done = make_pipe();
  const auto addresses = std::make_shared<std::vector<Ip>>();
  const auto is_done = std::make_shared<std::atomic<bool>>();
  std::thread([host, own, addresses, is_done, closed_at_the_end = std::move(done.write)] {
    const addrinfo hints{.ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (getaddrinfo(host.c_str(), nullptr, &hints, &found) == 0) {
      for (const addrinfo* one = found; one != nullptr; one = one->ai_next) {
        if (const auto address = Ip::of(one->ai_addr)) addresses->push_back(*address);
      }
      freeaddrinfo(found);
    }
    --lookups;
    --*own;
    *is_done = true;
  }).detach();
  ++lookups;
  ++*own;
  while (!*is_done) co_await until_ready(done.read.get(), POLLIN);
  co_return *addresses;
}

std::vector<Ip> own_addresses() {
  ifaddrs* found = nullptr;
  check(getifaddrs(&found), "list this host's addresses");
  std::vector<Ip> addresses;
  for (const ifaddrs* one = found; one != nullptr; one = one->ifa_next) {
    if (const auto address = Ip::of(one->ifa_addr)) addresses.push_back(*address);
  }
  freeifaddrs(found);
  return addresses;
}

Task<Fd> connect_to_any(std::vector<Ip> addresses, uint16_t port) {
  for (const Ip& address : addresses) {
    const sockaddr_storage peer = address.with_port(port);
    Fd connection(socket(peer.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    const Duration timeout = &address == &addresses.back() ? kLastTry : kEarlyTry;
    const int error = co_await connect_within(timeout, connection.get(), &peer, sizeof(peer));
    if (error != 0) continue;
    tune_tcp(connection);
    co_return connection;
  }
  co_return Fd();
}

// Returns the proxy's HTTP status, or 0. Bytes after the head are the server's, and stay unread.
Task<int> ask_proxy(int socket, std::string request) {
  co_await write_fully(socket, request);
  const auto head = co_await read_through(socket, "\r\n\r\n", http::kLargestHead);
  const auto parser = http::Parser::make(http::MessageKind::Response);
  if (head) parser->put(*head);
  co_return parser->has_head() ? parser->head().status : 0;
}

}  // namespace

Dialer::Dialer(const Policy& policy, const Settings& settings)
    : policy_(policy), no_proxy_(lowercase(settings.no_proxy)) {
  std::string_view rest = trim(settings.proxy);
  if (rest.empty()) return;
  if (lowercase(rest).starts_with("http://")) rest.remove_prefix(7);
  const bool has_other_scheme = rest.find("://") != std::string_view::npos;
  if (const size_t at = rest.rfind('@'); at != std::string_view::npos) {
    const std::string credentials(rest.substr(0, at));
    proxy_credentials_ = to_base64(percent_decoded(credentials).value_or(credentials));
    rest.remove_prefix(at + 1);
  }
  rest = rest.substr(0, rest.find('/'));
  if (const size_t colon = rest.rfind(':'); colon != std::string_view::npos && rest.back() != ']') {
    proxy_port_ = parse_number<uint16_t>(rest.substr(colon + 1)).value_or(0);
    rest = rest.substr(0, colon);
  }
  proxy_host_ = rest.starts_with('[') ? rest.substr(1, rest.size() - 2) : rest;
  if (has_other_scheme || proxy_host_.empty() || proxy_port_ == 0) {
    fail(Fault::InvalidConfig, "the proxy (HTTPS_PROXY, or the setting proxy) cannot be used; ",
         "write it like http://user:password@host:3128, or set proxy to none");
  }
}

bool Dialer::goes_by_proxy(const std::string& host) const {
  const auto address = Ip::parse(host);
  return !proxy_host_.empty() && std::ranges::none_of(split(no_proxy_, ','), [&](auto entry) {
    entry = trim(entry);
    if (const auto range = Range::parse(entry)) return address && range->contains(*address);
    const auto name = entry.substr(std::min(entry.find_first_not_of("*."), entry.size()));
    return entry == "*" || (!name.empty() && ('.' + host).ends_with(cat('.', name)));
  });
}

Task<bool> Dialer::exists(std::string host) const {
  if (!policy_.check_host(host, 0).empty()) co_return true;
  host = normalize_hostname(host).value_or(host);
  if (goes_by_proxy(host)) co_return true;
  const auto addresses = co_await resolve(host, lookups_);
  co_return !addresses.empty();
}

Task<std::vector<Ip>> Dialer::addresses_of(std::string host, uint16_t port) const {
  std::string refusal = policy_.check_host(host, port);
  if (!refusal.empty()) throw Refusal(refusal);
  host = normalize_hostname(host).value_or(host);
  auto addresses = co_await resolve(host, lookups_);
  const auto own = own_addresses();
  std::erase_if(addresses, [&](const Ip& address) {
    const std::string reason = policy_.check_address(address, own);
    if (!reason.empty()) refusal = reason;
    return !reason.empty();
  });
  // A proxy picks the address for itself, and may know names that this host does not.
  const bool by_proxy = goes_by_proxy(host);
  if (by_proxy && addresses.empty() && refusal.empty() &&
      (host.find('.') == std::string::npos || host.ends_with(".localhost"))) {
    refusal = "it is not a public name";
  }
  if (!refusal.empty() && (by_proxy || addresses.empty())) throw Refusal(refusal);
  co_return addresses;
}

Task<Fd> Dialer::dial(std::string host, uint16_t port) const {
  const auto addresses = co_await addresses_of(host, port);
  host = normalize_hostname(host).value_or(host);
  auto opening = goes_by_proxy(host) ? tunnel(host, port) : connect_to_any(addresses, port);
  co_return co_await std::move(opening);
}

Task<Dialer::HttpRoute> Dialer::dial_for_http(std::string host, uint16_t port) const {
  const auto addresses = co_await addresses_of(host, port);
  HttpRoute route{.is_proxy = goes_by_proxy(normalize_hostname(host).value_or(host))};
  if (route.is_proxy && !proxy_credentials_.empty())
    route.proxy_authorization = "Basic " + proxy_credentials_;
  auto opening = route.is_proxy ? connect_to_proxy() : connect_to_any(addresses, port);
  route.socket = co_await std::move(opening);
  co_return route;
}

Task<Fd> Dialer::connect_to_proxy() const {
  auto addresses = co_await resolve(proxy_host_, lookups_);
  Fd connection = co_await connect_to_any(std::move(addresses), proxy_port_);
  if (!connection) throw Refusal("the host's proxy cannot be reached");
  co_return connection;
}

Task<Fd> Dialer::tunnel(std::string host, uint16_t port) const {
  Fd connection = co_await connect_to_proxy();
  const std::string target = authority_of(host, cat(port));
  http::Fields fields = {{"Host", target}};
  if (!proxy_credentials_.empty())
    fields.emplace_back("Proxy-Authorization", "Basic " + proxy_credentials_);
  int status = 0;
  co_await within(
      kLastTry,
      assign(status, ask_proxy(connection.get(), http::request_head("CONNECT", target, fields))));
  if (status / 100 == 2) co_return connection;
  throw Refusal(status == 0 ? "the host's proxy did not answer"
                            : cat("the host's proxy answered with HTTP ", status));
}

}  // namespace cloche::net
