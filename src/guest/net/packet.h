// An IPv4 or IPv6 packet of the code's own kernel.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace cloche::guest {

struct Packet {
  // Nothing for a fragment, or for a packet too short for the header of its protocol.
  static std::optional<Packet> parse(std::string_view bytes);
  // Serializes with a new IP header. The checksum of TCP or ICMP is filled in; loopback omits it.
  [[nodiscard]] std::string bytes() const;
  [[nodiscard]] bool is_ipv4() const { return destination.size() == 4; }

  // A big-endian field of the payload.
  [[nodiscard]] uint32_t field(size_t at, size_t size) const;
  void set_field(size_t at, size_t size, uint32_t value);

  // These are for TCP.
  [[nodiscard]] uint16_t source_port() const { return field(0, 2); }
  [[nodiscard]] uint16_t destination_port() const { return field(2, 2); }
  [[nodiscard]] uint8_t flags() const { return field(13, 1); }
  void set_ports(uint16_t from, uint16_t to) { set_field(0, 4, (uint32_t{from} << 16U) | to); }

  // The answer of a port on which nothing listens: a reset for TCP, and else an ICMP error.
  [[nodiscard]] Packet refusal() const;

  uint8_t protocol = 0;
  std::string source, destination;  // 4 or 16 bytes each.
  std::string payload;
};

}  // namespace cloche::guest
