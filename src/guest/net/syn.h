// The packet with which the code's kernel opens a TCP connection.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace cloche::guest {

// What tells one of the code's connections from another.
struct Flow {
  std::string address;  // The one that was dialled: 4 or 16 bytes.
  uint16_t port = 0;
  uint16_t source_port = 0;

  auto operator<=>(const Flow&) const = default;
};

class Syn {
 public:
  // `packet` starts with its IPv4 or IPv6 header.
  static std::optional<Syn> parse(std::string packet);

  [[nodiscard]] Flow flow() const;
  // The same packet, with the checksum that loopback had left out.
  [[nodiscard]] std::string repetition() const;
  // The reply of a port on which nothing listens.
  [[nodiscard]] std::string refusal() const;

 private:
  std::string packet_;
  size_t addresses_ = 0, width_ = 0, tcp_ = 0;  // Two addresses of that width lie at the first.
};

}  // namespace cloche::guest
