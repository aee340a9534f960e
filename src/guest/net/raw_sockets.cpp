#include "guest/net/raw_sockets.h"

#include <linux/if_ether.h>
#include <netinet/in.h>
#include <netpacket/packet.h>

namespace cloche::guest {

Fd open_tap(int family, uint32_t interface) {
  const uint16_t protocol = htons(family == AF_INET ? ETH_P_IP : ETH_P_IPV6);
  Fd tap = new_socket(AF_PACKET, SOCK_DGRAM, protocol);
  const sockaddr_ll address{.sll_family = AF_PACKET,
                            .sll_protocol = protocol,
                            .sll_ifindex = static_cast<int>(interface)};
  check(bind(tap.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)), "bind");
  // A container may not force the size, so there the host's limit applies.
  const int size = 8 * kMiB;
  if (setsockopt(tap.get(), SOL_SOCKET, SO_RCVBUFFORCE, &size, sizeof(size)) < 0)
    set_option(tap, SO_RCVBUF, size);
  return tap;
}

// A container's host may have no IPv6. gVisor cannot send on an IPv6 socket of IPPROTO_RAW, and
// lets one of another protocol include the header by IPv4's option.
Injector::Injector()
    : ipv4_(new_socket(AF_INET, SOCK_RAW, IPPROTO_RAW)),
      ipv6_(socket(AF_INET6, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, IPPROTO_UDP)) {
  for (const auto& [level, option] :
       {std::pair<int, int>{IPPROTO_IP, IP_HDRINCL}, {IPPROTO_IPV6, IPV6_HDRINCL}}) {
    int value = 1;
    setsockopt(ipv6_.get(), level, option, &value, sizeof(value));
    // gVisor accepts options that it does not know.
    value = 0;
    socklen_t size = sizeof(value);
    getsockopt(ipv6_.get(), level, option, &value, &size);
    can_send_ipv6_ = can_send_ipv6_ || value == 1;
  }
}

void Injector::set_mark(int mark) const {
  for (const Fd* socket : {&ipv4_, &ipv6_}) set_option(*socket, SO_MARK, mark);
}

// The address only picks the route.
void Injector::send(const Packet& packet) const {
  const std::string bytes = packet.bytes();
  const auto send_to = [&](const Fd& socket, auto address) {
    sendto(socket.get(), bytes.data(), bytes.size(), 0, reinterpret_cast<sockaddr*>(&address),
           sizeof(address));
  };
  if (packet.is_ipv4()) {
    send_to(ipv4_, sockaddr_in{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}});
  } else {
    send_to(ipv6_, sockaddr_in6{AF_INET6, 0, 0, in6addr_loopback, 0});
  }
}

}  // namespace cloche::guest
