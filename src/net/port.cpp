#include "net/port.h"

#include <netinet/in.h>

#include <set>

#include "base/error.h"

namespace cloche::net {
namespace {

constexpr size_t kMostPorts = 10;

}  // namespace

PortMapping PortMapping::parse(std::string_view text) {
  const auto parts = split(text, '/');
  const auto numbers = split(parts[0], ':');
  const auto internal = parse_number<int64_t>(numbers[0]);
  const auto external = numbers.size() > 1 ? parse_number<int64_t>(numbers[1]) : 0;
  if (!internal || !external || numbers.size() > 2 || parts.size() > 2) {
    fail(Fault::InvalidRequest, quote(text),
         " is not a port; write INTERNAL[:EXTERNAL][/PROTOCOL], as in 8000 or 5353:53530/udp");
  }
  return {*internal, *external, parts.size() > 1 && parse_is_udp(parts[1])};
}

bool parse_is_udp(std::string_view protocol) {
  const std::string name = lowercase(protocol);
  if (name == "udp" || name == "tcp") return name == "udp";
  fail(Fault::InvalidRequest, "unknown protocol ", quote(protocol), "; choose tcp or udp");
}

void check_ports(const std::vector<PortMapping>& ports) {
  if (ports.size() > kMostPorts) {
    fail(Fault::InvalidRequest, "expose_ports has ", ports.size(), " ports, and the limit is ",
         kMostPorts, "; expose fewer");
  }
  std::set<std::pair<int64_t, bool>> taken;
  for (const auto& [internal, external, is_udp] : ports) {
    for (const int64_t number : {internal, external == 0 ? 1 : external}) {
      if (number >= 1 && number <= UINT16_MAX) continue;
      fail(Fault::InvalidRequest, "expose_ports has ", number, "; a port is from 1 to 65535");
    }
    if (external != 0 && !taken.emplace(external, is_udp).second) {
      fail(Fault::InvalidRequest, "expose_ports has the external port ", external,
           " twice; change one");
    }
  }
}

Fd bind_port(PortMapping& port) {
  const int type = (port.is_udp ? SOCK_DGRAM : SOCK_STREAM) | SOCK_NONBLOCK | SOCK_CLOEXEC;
  Fd bound(check(socket(AF_INET, type, 0), "make a socket"));
  // For TCP, SO_REUSEADDR only ignores the last run's closed connections. UDP would share the port.
  const int reuses = port.is_udp ? 0 : 1;
  setsockopt(bound.get(), SOL_SOCKET, SO_REUSEADDR, &reuses, sizeof(reuses));
  sockaddr_in address{AF_INET, htons(port.external), {htonl(INADDR_LOOPBACK)}, {}};
  socklen_t size = sizeof(address);
  auto* any = reinterpret_cast<sockaddr*>(&address);
  if (bind(bound.get(), any, size) < 0 || (!port.is_udp && listen(bound.get(), SOMAXCONN) < 0)) {
    const int error = errno;
    fail(Fault::PortInUse, "cannot expose on 127.0.0.1:", port.external, '/', port.protocol(), ": ",
         describe_errno(error),
         "; choose another external port, or leave it out to get a free one");
  }
  check(getsockname(bound.get(), any, &size), "find the port");
  port.external = ntohs(address.sin_port);
  return bound;
}

}  // namespace cloche::net
