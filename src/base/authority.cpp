#include "base/authority.h"

#include <arpa/inet.h>

#include "base/text.h"

namespace cloche {

std::string host_in(std::string_view authority) {
  return lowercase(authority.starts_with('[') ? authority.substr(1, authority.find(']') - 1)
                                              : authority.substr(0, authority.find(':')));
}

bool is_loopback_host(const std::string& host) {
  if (in_addr v4{}; inet_pton(AF_INET, host.c_str(), &v4) == 1)
    return ntohl(v4.s_addr) >> 24U == 127;
  return host == "localhost" || host == "::1";
}

std::string authority_of(std::string_view host, std::string_view port) {
  const bool is_ipv6 = host.find(':') != std::string_view::npos;
  return is_ipv6 ? cat('[', host, "]:", port) : cat(host, ':', port);
}

}  // namespace cloche
