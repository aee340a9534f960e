#include "guest/net/dns.h"

#include "base/text.h"

namespace cloche::guest {
namespace {

using namespace std::string_view_literals;

constexpr size_t kHeaderSize = 12;
constexpr size_t kLongestLabel = 63;
constexpr size_t kLongestName = 253;
constexpr char kNameError = 3;

// Turns the query's packet into the reply of a recursive server.
std::string reply_to(std::string packet, char code, bool has_answer) {
  packet[2] = static_cast<char>(0x80U | (static_cast<uint8_t>(packet[2]) & 1U));
  packet[3] = static_cast<char>(0x80U | static_cast<uint8_t>(code));
  return packet.replace(6, 6, has_answer ? "\0\1\0\0\0\0"sv : "\0\0\0\0\0\0"sv);
}

}  // namespace

std::optional<Query> Query::parse(std::string_view packet) {
  if (packet.size() <= kHeaderSize || (static_cast<uint8_t>(packet[2]) & 0xf8U) != 0 ||
      packet.substr(4, 2) != "\0\1"sv) {
    return std::nullopt;
  }
  std::vector<std::string_view> labels;
  size_t at = kHeaderSize;
  while (const size_t size = static_cast<uint8_t>(packet[at++])) {
    if (size > kLongestLabel || at + size >= packet.size()) return std::nullopt;
    labels.push_back(packet.substr(at, size));
    at += size;
  }
  std::string name = lowercase(join(labels, "."));
  if (at + 4 > packet.size() || name.size() > kLongestName) return std::nullopt;
  return Query{.name = std::move(name),
               .wants_ipv4 = packet.substr(at, 4) == "\0\1\0\1"sv,
               .packet = std::string(packet.substr(0, at + 4))};
}

std::string Query::answer(std::optional<uint32_t> address) const {
  std::string reply = reply_to(packet, 0, address.has_value());
  if (!address) return reply;
  // A pointer to the question's name, type A, class IN, 60 seconds, and four bytes.
  reply += "\xc0\x0c\0\1\0\1\0\0\0\x3c\0\4"sv;
  for (const unsigned shift : {24, 16, 8, 0}) reply += static_cast<char>(*address >> shift);
  return reply;
}

std::string Query::no_such_name() const { return reply_to(packet, kNameError, false); }

}  // namespace cloche::guest
