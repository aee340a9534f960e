// Addresses and ranges of both families. An IPv4 address is held as its IPv4-mapped IPv6 form.
#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cloche::net {

struct Ip {
  static std::optional<Ip> parse(std::string_view text);
  // Nothing unless the address is IPv4 or IPv6.
  static std::optional<Ip> of(const sockaddr* address);

  [[nodiscard]] bool is_v4() const;
  [[nodiscard]] sockaddr_storage with_port(uint16_t port) const;
  bool operator==(const Ip&) const = default;

  std::array<uint8_t, 16> bytes{};
};

struct Range {
  // As in 10.0.0.0/8, or a single address.
  static std::optional<Range> parse(std::string_view text);
  [[nodiscard]] bool contains(const Ip& address) const;

  Ip start;
  unsigned bits = 0;
};

std::vector<Range> all_addresses();

// "private", "loopback" and the like; "" for an address on the public internet.
std::string_view special_kind(Ip address);

}  // namespace cloche::net
