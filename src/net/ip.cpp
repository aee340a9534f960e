#include "net/ip.h"

#include <arpa/inet.h>

#include <cstring>

#include "base/text.h"

namespace cloche::net {
namespace {

constexpr size_t kV4Start = 12;

// From IANA's registries of special-purpose addresses. The first that matches decides.
constexpr auto kKinds = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"0.0.0.0/8", "reserved"},
    {"10.0.0.0/8", "private"},
    {"100.64.0.0/10", "private"},
    {"127.0.0.0/8", "loopback"},
    {"168.63.129.16", "link-local"},  // In effect: Azure's platform service for its own VMs.
    {"169.254.0.0/16", "link-local"},
    {"172.16.0.0/12", "private"},
    {"192.0.0.0/24", "reserved"},
    {"192.0.2.0/24", "reserved"},
    {"192.88.99.0/24", "reserved"},
    {"192.168.0.0/16", "private"},
    {"198.18.0.0/15", "reserved"},
    {"198.51.100.0/24", "reserved"},
    {"203.0.113.0/24", "reserved"},
    {"224.0.0.0/4", "multicast"},
    {"240.0.0.0/4", "reserved"},
    {"0.0.0.0/0", ""},
    {"::1", "loopback"},
    {"fc00::/7", "private"},
    {"fe80::/10", "link-local"},
    {"ff00::/8", "multicast"},
    {"2001::/23", "reserved"},
    {"2001:db8::/32", "reserved"},
    {"2002::/16", "reserved"},
    {"3fff::/20", "reserved"},
    {"2000::/3", ""},
});

Ip from_v4(const void* four_bytes) {
  Ip address;
  address.bytes[10] = address.bytes[11] = 0xff;
  std::memcpy(&address.bytes[kV4Start], four_bytes, 4);
  return address;
}

bool is_in(const Ip& address, std::string_view range) {
  return Range::parse(range).value_or(Range()).contains(address);
}

}  // namespace

std::optional<Ip> Ip::parse(std::string_view text) {
  const std::string terminated(text);
  Ip address;
  if (text.find('\0') != std::string_view::npos) return std::nullopt;
  if (inet_pton(AF_INET6, terminated.c_str(), address.bytes.data()) == 1) return address;
  if (in_addr v4{}; inet_pton(AF_INET, terminated.c_str(), &v4) == 1) return from_v4(&v4);
  return std::nullopt;
}

std::optional<Ip> Ip::of(const sockaddr* address) {
  if (address == nullptr) return std::nullopt;
  if (address->sa_family == AF_INET)
    return from_v4(&reinterpret_cast<const sockaddr_in*>(address)->sin_addr);
  if (address->sa_family != AF_INET6) return std::nullopt;
  return Ip{std::to_array(reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr.s6_addr)};
}

bool Ip::is_v4() const { return *this == from_v4(&bytes[kV4Start]); }

sockaddr_storage Ip::with_port(uint16_t port) const {
  sockaddr_storage storage{};
  sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(port)};
  sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(port)};
  std::memcpy(&v4.sin_addr, &bytes[kV4Start], sizeof(v4.sin_addr));
  std::memcpy(&v6.sin6_addr, bytes.data(), bytes.size());
  is_v4() ? std::memcpy(&storage, &v4, sizeof(v4)) : std::memcpy(&storage, &v6, sizeof(v6));
  return storage;
}

std::optional<Range> Range::parse(std::string_view text) {
  const auto parts = split(text, '/');
  const auto start = Ip::parse(parts[0]);
  const unsigned width = parts[0].find(':') == std::string_view::npos ? 32 : 128;
  const auto bits = parts.size() == 1 ? width : parse_number<unsigned>(parts[1]);
  if (!start || !bits || *bits > width || parts.size() > 2) return std::nullopt;
  return Range{*start, *bits + 128 - width};
}

bool Range::contains(const Ip& address) const {
  if (address.is_v4() != start.is_v4()) return false;
  for (unsigned bit = 0; bit < bits; ++bit) {
    const unsigned difference = address.bytes.at(bit / 8) ^ start.bytes.at(bit / 8);
    if ((difference & (0x80U >> (bit % 8))) != 0) return false;
  }
  return true;
}

std::vector<Range> all_addresses() {
  return {Range::parse("0.0.0.0/0").value_or(Range()), Range()};
}

std::string_view special_kind(Ip address) {
  if (is_in(address, "64:ff9b::/96")) address = from_v4(&address.bytes[kV4Start]);  // NAT64.
  for (const auto& [range, kind] : kKinds) {
    if (is_in(address, range)) return kind;
  }
  return "reserved";
}

}  // namespace cloche::net
