#include "guest/net/syn.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>

namespace cloche::guest {
namespace {

constexpr size_t kTcpHeaderSize = 20;

uint32_t number_at(std::string_view bytes, size_t at, size_t size) {
  uint32_t number = 0;
  for (const uint8_t byte : bytes.substr(at, size)) number = (number << 8U) | byte;
  return number;
}

void set_number(std::string& bytes, size_t at, size_t size, uint32_t number) {
  for (; size > 0; number >>= 8U) bytes[at + --size] = static_cast<char>(number);
}

void exchange(std::string& bytes, size_t at, size_t size) {
  std::swap_ranges(&bytes[at], &bytes[at + size], &bytes[at + size]);
}

}  // namespace

std::optional<Syn> Syn::parse(std::string packet) {
  const uint32_t first = number_at(packet, 0, 1);
  const bool is_ipv4 = first >> 4U == 4;
  Syn syn;
  syn.addresses_ = is_ipv4 ? 12 : 8;
  syn.width_ = is_ipv4 ? 4 : 16;
  syn.tcp_ = is_ipv4 ? std::max<size_t>((first & 0xfU) * size_t{4}, 20) : 40;
  if (packet.size() < syn.tcp_ + kTcpHeaderSize) return std::nullopt;
  syn.packet_ = std::move(packet);
  return syn;
}

Flow Syn::flow() const {
  return {.address = packet_.substr(addresses_ + width_, width_),
          .port = static_cast<uint16_t>(number_at(packet_, tcp_ + 2, 2)),
          .source_port = static_cast<uint16_t>(number_at(packet_, tcp_, 2))};
}

std::string Syn::repetition() const {
  std::string packet = packet_;
  set_number(packet, tcp_ + 16, 2, 0);
  const std::string summed = packet.substr(addresses_, 2 * width_) + packet.substr(tcp_) + '\0';
  uint32_t sum = IPPROTO_TCP + (packet.size() - tcp_);
  for (size_t at = 0; at + 1 < summed.size(); at += 2) sum += number_at(summed, at, 2);
  while (sum > 0xffff) sum = (sum & 0xffffU) + (sum >> 16U);
  set_number(packet, tcp_ + 16, 2, ~sum);
  return packet;
}

std::string Syn::refusal() const {
  Syn reply = *this;
  std::string& packet = reply.packet_;
  packet.resize(tcp_ + kTcpHeaderSize);
  if (width_ == 16) set_number(packet, 4, 2, kTcpHeaderSize);  // The kernel sets IPv4's length.
  exchange(packet, addresses_, width_);
  exchange(packet, tcp_, 2);
  set_number(packet, tcp_ + 8, 4, number_at(packet, tcp_ + 4, 4) + 1);
  set_number(packet, tcp_ + 4, 4, 0);
  set_number(packet, tcp_ + 12, 1, (kTcpHeaderSize / 4) << 4U);
  set_number(packet, tcp_ + 13, 1, TH_RST | TH_ACK);
  return reply.repetition();
}

}  // namespace cloche::guest
