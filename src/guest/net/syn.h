// The packet with which the code's kernel opens a TCP connection.
#pragma once

#include <compare>

#include "guest/net/packet.h"

namespace cloche::guest {

// Identifies one of the code's connections.
struct Flow {
  static Flow of(const Packet& outgoing) {
    return {outgoing.destination, outgoing.destination_port(), outgoing.source_port()};
  }
  auto operator<=>(const Flow&) const = default;

  std::string address;  // The destination: 4 or 16 bytes.
  uint16_t port = 0;
  uint16_t source_port = 0;
};

struct Syn {
  [[nodiscard]] Flow flow() const { return Flow::of(packet); }

  Packet packet;
};

}  // namespace cloche::guest
