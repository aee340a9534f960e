#include "guest/net/packet.h"

#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>

#include <algorithm>

#include "base/text.h"

namespace cloche::guest {
namespace {

constexpr size_t kIpv4HeaderSize = 20;
constexpr size_t kIpv6HeaderSize = 40;
constexpr size_t kTcpHeaderSize = 20;
constexpr size_t kShortHeaderSize = 8;  // Of UDP and ICMP.
constexpr uint8_t kHopLimit = 64;

uint32_t number_at(std::string_view bytes, size_t at, size_t size) {
  return big_endian(bytes.substr(at, size));
}

void set_number(std::string& bytes, size_t at, size_t size, uint32_t number) {
  for (; size > 0; number >>= 8U) bytes[at + --size] = static_cast<char>(number);
}

uint64_t sum_of_words(std::string_view bytes) {
  uint64_t sum = 0;
  for (size_t at = 0; at < bytes.size(); ++at)
    sum += static_cast<uint32_t>(static_cast<uint8_t>(bytes[at])) << (at % 2 == 0 ? 8U : 0U);
  return sum;
}

void set_checksum(std::string& bytes, size_t start, size_t offset, uint64_t sum) {
  set_number(bytes, start + offset, 2, 0);
  sum += sum_of_words(std::string_view(bytes).substr(start));
  while (sum > 0xffff) sum = (sum & 0xffffU) + (sum >> 16U);
  set_number(bytes, start + offset, 2, ~sum);
}

}  // namespace

std::optional<Packet> Packet::parse(std::string_view bytes) {
  if (bytes.size() < kIpv4HeaderSize) return std::nullopt;
  const uint32_t first = number_at(bytes, 0, 1);
  const bool is_ipv4 = first >> 4U == 4;
  const size_t start =
      is_ipv4 ? std::max((first & 0xfU) * size_t{4}, kIpv4HeaderSize) : kIpv6HeaderSize;
  const auto protocol = static_cast<uint8_t>(number_at(bytes, is_ipv4 ? 9 : 6, 1));
  const bool is_fragment = is_ipv4 && (number_at(bytes, 6, 2) & (IP_MF | IP_OFFMASK)) != 0;
  const size_t header_size = protocol == IPPROTO_TCP ? kTcpHeaderSize : kShortHeaderSize;
  if (is_fragment || bytes.size() < start + header_size) return std::nullopt;
  const size_t width = is_ipv4 ? 4 : 16;
  const size_t addresses = is_ipv4 ? 12 : 8;
  return Packet{protocol, std::string(bytes.substr(addresses, width)),
                std::string(bytes.substr(addresses + width, width)),
                std::string(bytes.substr(start))};
}

// The kernel fills in the checksum of an IPv4 header.
std::string Packet::bytes() const {
  std::string bytes(is_ipv4() ? 12 : 8, '\0');
  if (is_ipv4()) {
    set_number(bytes, 0, 4, 0x4500'0000U | (kIpv4HeaderSize + payload.size()));
    set_number(bytes, 8, 2, (uint32_t{kHopLimit} << 8U) | protocol);
  } else {
    set_number(bytes, 0, 1, 0x60);
    set_number(bytes, 4, 4, (payload.size() << 16U) | (uint32_t{protocol} << 8U) | kHopLimit);
  }
  bytes += source + destination;
  const size_t start = bytes.size();
  bytes += payload;
  const uint64_t pseudo_header = sum_of_words(source + destination) + protocol + payload.size();
  if (protocol == IPPROTO_TCP) set_checksum(bytes, start, 16, pseudo_header);
  if (protocol == IPPROTO_ICMP) set_checksum(bytes, start, 2, 0);
  if (protocol == IPPROTO_ICMPV6) set_checksum(bytes, start, 2, pseudo_header);
  return bytes;
}

uint32_t Packet::field(size_t at, size_t size) const { return number_at(payload, at, size); }

void Packet::set_field(size_t at, size_t size, uint32_t value) {
  set_number(payload, at, size, value);
}

Packet Packet::refusal() const {
  Packet reply{protocol, destination, source, std::string(kTcpHeaderSize, '\0')};
  if (protocol == IPPROTO_TCP) {
    reply.set_ports(destination_port(), source_port());
    const bool has_ack = (flags() & TH_ACK) != 0;
    has_ack ? reply.set_field(4, 4, field(8, 4)) : reply.set_field(8, 4, field(4, 4) + 1);
    reply.set_field(12, 1, (kTcpHeaderSize / 4) << 4U);
    reply.set_field(13, 1, has_ack ? TH_RST : TH_RST | TH_ACK);
    return reply;
  }
  const Packet start{protocol, source, destination, payload.substr(0, kShortHeaderSize)};
  reply.protocol = is_ipv4() ? uint8_t{IPPROTO_ICMP} : uint8_t{IPPROTO_ICMPV6};
  reply.payload = std::string(kShortHeaderSize, '\0') + start.bytes();
  reply.set_field(0, 1, is_ipv4() ? ICMP_DEST_UNREACH : ICMP6_DST_UNREACH);
  reply.set_field(1, 1, is_ipv4() ? ICMP_PORT_UNREACH : ICMP6_DST_UNREACH_NOPORT);
  return reply;
}

}  // namespace cloche::guest
