// The sockets with which an interceptor sees the code's packets, and sends its own.
#pragma once

#include <sys/socket.h>

#include <array>

#include "base/error.h"
#include "base/fd.h"
#include "guest/net/packet.h"

namespace cloche::guest {

inline Fd new_socket(int family, int type, int protocol) {
  return Fd(check(socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol), "make a socket"));
}

template <class T>
void set_option(const Fd& socket, int option, const T& value) {
  check(setsockopt(socket.get(), SOL_SOCKET, option, &value, sizeof(value)), "set up a socket");
}

// Each read gives one packet of that family, as it arrives on the interface.
Fd open_tap(int family, uint32_t interface);

// Hands packets to the guest's kernel, as if they had come from their source.
class Injector {
 public:
  Injector();
  // False on newer releases of gVisor, which cannot send raw IPv6 packets.
  [[nodiscard]] bool can_send_ipv6() const { return can_send_ipv6_; }
  void set_mark(int mark) const;
  // If this fails, the code's kernel sends its packet again.
  void send(const Packet& packet) const;

 private:
  Fd ipv4_, ipv6_;
  bool can_send_ipv6_ = false;
};

}  // namespace cloche::guest
