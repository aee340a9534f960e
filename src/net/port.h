// A port on the host's 127.0.0.1 that leads to one in a guest.
#pragma once

#include "base/fd.h"

namespace cloche::net {

struct PortMapping {
  // As in INTERNAL[:EXTERNAL][/PROTOCOL]. Throws InvalidRequest.
  static PortMapping parse(std::string_view text);
  [[nodiscard]] std::string_view protocol() const { return is_udp ? "udp" : "tcp"; }

  // Wide and signed, so that `check_ports` can quote whatever was asked for.
  int64_t internal = 0;
  int64_t external = 0;  // Zero picks any free port.
  bool is_udp = false;
};

// These throw InvalidRequest.
bool parse_is_udp(std::string_view protocol);
void check_ports(const std::vector<PortMapping>& ports);

// A non-blocking socket. It sets `port.external`, or throws PortInUse.
Fd bind_port(PortMapping& port);

}  // namespace cloche::net
