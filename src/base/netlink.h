// Changes the interfaces, addresses and routes of this process's network namespace.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/fd.h"

namespace cloche {

struct Subnet {
  const char* address;  // IPv4 or IPv6, as text.
  uint8_t prefix;
};

// The 4 or 16 bytes of an address that is known to be well formed.
std::string address_bytes(const char* text);

inline constexpr uint32_t kLoopbackInterface = 1;

class Netlink {
 public:
  Netlink();

  void set_up(uint32_t interface) const;
  // Makes a pair of virtual Ethernet devices that are up, and that use no ARP.
  void add_veth(const std::string& name, const std::string& peer, uint32_t mtu) const;

  // These do nothing if the change is already in effect, or is for IPv6 on a host without it.

  void add_address(uint32_t interface, Subnet subnet) const;
  void remove_address(uint32_t interface, Subnet subnet) const;
  void add_default_route(uint8_t family, uint32_t interface) const;
  // Makes every address the host's own. As `ip route add local default dev lo src 127.0.0.1`.
  void add_local_default_route(uint8_t family) const;

 private:
  // Returns an errno, or 0.
  [[nodiscard]] int request(uint16_t type, uint16_t flags, const std::string& body) const;

  Fd socket_;
};

}  // namespace cloche
