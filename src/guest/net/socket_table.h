// What the guest's kernel lists in /proc/net.
#pragma once

#include <cstdint>
#include <string_view>

namespace cloche::guest {

// `protocol` is "tcp" or "udp".
bool is_bound(std::string_view protocol, int family, uint16_t port);
// Whether any TCP socket is waiting for the answer to its SYN.
bool is_any_connecting();

}  // namespace cloche::guest
