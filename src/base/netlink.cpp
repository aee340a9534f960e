#include "base/netlink.h"

// clang-format off: the kernel's headers must follow the C library's.
#include <arpa/inet.h>
#include <net/if.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>
// clang-format on
#include <unistd.h>

#include "base/error.h"

namespace cloche {
namespace {

template <class T>
std::string raw(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

std::string attribute(uint16_t type, const std::string& value) {
  std::string bytes = raw(rtattr{static_cast<uint16_t>(RTA_LENGTH(value.size())), type}) + value;
  bytes.resize(RTA_ALIGN(bytes.size()));
  return bytes;
}

std::string link_with_flags(uint32_t interface, uint32_t flags) {
  return raw(
      ifinfomsg{.ifi_index = static_cast<int>(interface), .ifi_flags = flags, .ifi_change = flags});
}

uint8_t family_of(Subnet subnet) {
  return address_bytes(subnet.address).size() == sizeof(in_addr) ? AF_INET : AF_INET6;
}

std::string address_message(uint32_t interface, Subnet subnet) {
  return raw(ifaddrmsg{.ifa_family = family_of(subnet),
                       .ifa_prefixlen = subnet.prefix,
                       .ifa_flags = IFA_F_NODAD,
                       .ifa_index = interface}) +
         attribute(IFA_LOCAL, address_bytes(subnet.address));
}

void check_reply(int error, std::string_view action, uint8_t family = AF_UNSPEC) {
  const bool lacks_ipv6 = family == AF_INET6 && (error == EOPNOTSUPP || error == EACCES);
  if (error != 0 && error != EEXIST && error != EADDRNOTAVAIL && !lacks_ipv6)
    fail_system(error, action);
}

}  // namespace

std::string address_bytes(const char* text) {
  const bool is_ipv6 = std::string_view(text).find(':') != std::string_view::npos;
  std::string bytes(is_ipv6 ? sizeof(in6_addr) : sizeof(in_addr), '\0');
  inet_pton(is_ipv6 ? AF_INET6 : AF_INET, text, bytes.data());
  return bytes;
}

Netlink::Netlink()
    : socket_(check(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE), "make a socket")) {}

int Netlink::request(uint16_t type, uint16_t flags, const std::string& body) const {
  const nlmsghdr header{.nlmsg_len = static_cast<uint32_t>(NLMSG_LENGTH(body.size())),
                        .nlmsg_type = type,
                        .nlmsg_flags = static_cast<uint16_t>(NLM_F_REQUEST | NLM_F_ACK | flags)};
  write_all(socket_.get(), raw(header) + body, "to the kernel");
  struct {
    nlmsghdr header;
    int error;
  } reply{};
  check(read(socket_.get(), &reply, sizeof(reply)), "read the kernel's answer");
  return -reply.error;
}

void Netlink::set_up(uint32_t interface) const {
  check_reply(request(RTM_SETLINK, 0, link_with_flags(interface, IFF_UP)), "bring an interface up");
}

void Netlink::add_veth(const std::string& name, const std::string& peer, uint32_t mtu) const {
  const auto end = [mtu](const std::string& own_name) {
    return link_with_flags(0, IFF_NOARP) + attribute(IFLA_IFNAME, own_name + '\0') +
           attribute(IFLA_MTU, raw(mtu));
  };
  const std::string kind = attribute(IFLA_INFO_KIND, "veth") +
                           attribute(IFLA_INFO_DATA, attribute(VETH_INFO_PEER, end(peer)));
  check_reply(request(RTM_NEWLINK, NLM_F_CREATE, end(name) + attribute(IFLA_LINKINFO, kind)),
              "make a veth device, which takes that kernel module");
  for (const auto& each : {name, peer}) set_up(if_nametoindex(each.c_str()));
}

void Netlink::add_address(uint32_t interface, Subnet subnet) const {
  check_reply(request(RTM_NEWADDR, NLM_F_CREATE, address_message(interface, subnet)),
              "add an address", family_of(subnet));
}

void Netlink::remove_address(uint32_t interface, Subnet subnet) const {
  check_reply(request(RTM_DELADDR, 0, address_message(interface, subnet)), "remove an address",
              family_of(subnet));
}

// Without a destination, gVisor wants a gateway.
void Netlink::add_default_route(uint8_t family, uint32_t interface) const {
  const rtmsg route{.rtm_family = family,
                    .rtm_table = RT_TABLE_MAIN,
                    .rtm_protocol = RTPROT_BOOT,
                    .rtm_scope = RT_SCOPE_LINK,
                    .rtm_type = RTN_UNICAST};
  const std::string body = raw(route) + attribute(RTA_OIF, raw(interface)) +
                           attribute(RTA_DST, address_bytes(family == AF_INET ? "0.0.0.0" : "::"));
  check_reply(request(RTM_NEWROUTE, NLM_F_CREATE, body), "add a route", family);
}

// IPv6 has only ::1 to choose as a source.
void Netlink::add_local_default_route(uint8_t family) const {
  const rtmsg route{.rtm_family = family,
                    .rtm_table = RT_TABLE_LOCAL,
                    .rtm_protocol = RTPROT_BOOT,
                    .rtm_scope = RT_SCOPE_HOST,
                    .rtm_type = RTN_LOCAL};
  std::string body = raw(route) + attribute(RTA_OIF, raw(kLoopbackInterface));
  if (family == AF_INET) body += attribute(RTA_PREFSRC, address_bytes("127.0.0.1"));
  check_reply(request(RTM_NEWROUTE, NLM_F_CREATE, body), "add a route", family);
}

}  // namespace cloche
