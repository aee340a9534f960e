#include "guest/net/trap.h"

#include <linux/bpf.h>
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>
#include <span>

#include "base/error.h"

// NOLINTBEGIN(misc-redundant-expression, *-signed-bitwise): so the kernel's opcodes are written.
namespace cloche::guest {
namespace {

constexpr int kMark = 1;
constexpr uint32_t kLoopbackDevice = 1;
constexpr uint32_t kMarkField = SKF_AD_OFF + SKF_AD_MARK;
constexpr uint32_t kWholePacket = UINT32_MAX;

Fd new_socket(int family, int type, int protocol) {
  return Fd(check(socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol), "make a socket"));
}

template <class T>
void set_option(const Fd& socket, int option, const T& value) {
  check(setsockopt(socket.get(), SOL_SOCKET, option, &value, sizeof(value)), "set up a socket");
}

void attach(const Fd& socket, std::vector<sock_filter> filter) {
  set_option(socket, SO_ATTACH_FILTER,
             sock_fprog{static_cast<uint16_t>(filter.size()), filter.data()});
}

// It passes the unmarked SYNs that are not for loopback.
Fd open_tap(bool is_ipv4) {
  Fd tap = new_socket(AF_PACKET, SOCK_DGRAM, htons(is_ipv4 ? ETH_P_IP : ETH_P_IPV6));
  const sock_filter start_of_address = is_ipv4 ? sock_filter BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 16)
                                               : sock_filter BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 24);
  const sock_filter start_of_tcp = is_ipv4 ? sock_filter BPF_STMT(BPF_LDX | BPF_B | BPF_MSH, 0)
                                           : sock_filter BPF_STMT(BPF_LDX | BPF_IMM, 40);
  attach(tap,
         {BPF_STMT(BPF_LD | BPF_B | BPF_ABS, is_ipv4 ? 9U : 6U),
          BPF_JUMP(BPF_JMP | BPF_JEQ, IPPROTO_TCP, 0, 9),  //
          start_of_address,                                //
          BPF_JUMP(BPF_JMP | BPF_JEQ, is_ipv4 ? 127U : 0U, 7, 0),
          start_of_tcp,  //
          BPF_STMT(BPF_LD | BPF_B | BPF_IND, 13), BPF_STMT(BPF_ALU | BPF_AND, TH_SYN | TH_ACK),
          BPF_JUMP(BPF_JMP | BPF_JEQ, TH_SYN, 0, 3), BPF_STMT(BPF_LD | BPF_W | BPF_ABS, kMarkField),
          BPF_JUMP(BPF_JMP | BPF_JEQ, kMark, 1, 0),  //
          BPF_STMT(BPF_RET, kWholePacket),           //
          BPF_STMT(BPF_RET, 0)});
  set_option(tap, SO_RCVBUFFORCE, int{4 * kMiB});
  return tap;
}

Fd open_injector(int family) {
  Fd injector = new_socket(family, SOCK_RAW, IPPROTO_RAW);
  set_option(injector, SO_MARK, kMark);
  return injector;
}

// Its own address is one that no program would dial, and serves both families.
Fd open_listener() {
  Fd listener = new_socket(AF_INET6, SOCK_STREAM, 0);
  attach(
      listener,
      {BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 13), BPF_JUMP(BPF_JMP | BPF_JSET, TH_SYN, 0, 2),
       BPF_STMT(BPF_LD | BPF_W | BPF_ABS, kMarkField), BPF_JUMP(BPF_JMP | BPF_JEQ, kMark, 0, 1),  //
       BPF_STMT(BPF_RET, kWholePacket),                                                           //
       BPF_STMT(BPF_RET, 0)});
  sockaddr_in6 address{.sin6_family = AF_INET6, .sin6_port = htons(1)};
  std::memcpy(&address.sin6_addr.s6_addr[10], "\xff\xff\x7f\xff\0\1", 6);  // 127.255.0.1
  check(bind(listener.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)), "bind");
  check(listen(listener.get(), SOMAXCONN), "listen");
  return listener;
}

template <class Fill>
int bpf(bpf_cmd command, Fill fill) {
  bpf_attr attributes;
  std::memset(&attributes, 0, sizeof(attributes));
  fill(attributes);
  return static_cast<int>(
      check(syscall(SYS_bpf, command, &attributes, sizeof(attributes)), "set up BPF"));
}

uint64_t address_of(const void* object) { return reinterpret_cast<uintptr_t>(object); }

std::vector<bpf_insn> steering_program(int sockets) {
  const auto load = [](size_t field) {
    return bpf_insn{BPF_LDX | BPF_MEM | BPF_W, 2, 6, static_cast<int16_t>(field), 0};
  };
  const auto skip = [](int16_t count, uint8_t test, uint8_t reg, int32_t value) {
    return bpf_insn{static_cast<uint8_t>(BPF_JMP | test), reg, 0, count, value};
  };
  const auto copy = [](uint8_t to, uint8_t from) {
    return bpf_insn{BPF_ALU64 | BPF_MOV | BPF_X, to, from, 0, 0};
  };
  const auto call = [](int32_t helper) { return bpf_insn{BPF_JMP | BPF_CALL, 0, 0, 0, helper}; };
  return {copy(6, 1),
          // Unless it is TCP for another host, go to the end.
          load(offsetof(bpf_sk_lookup, protocol)),
          skip(22, BPF_JNE, 2, IPPROTO_TCP),
          load(offsetof(bpf_sk_lookup, family)),
          skip(4, BPF_JNE, 2, AF_INET),
          load(offsetof(bpf_sk_lookup, local_ip4)),
          {BPF_ALU64 | BPF_AND, 2, 0, 0, 0xff},
          skip(17, BPF_JEQ, 2, 127),
          skip(2, BPF_JA, 0, 0),
          load(offsetof(bpf_sk_lookup, local_ip6)),
          skip(14, BPF_JEQ, 2, 0),
          // Find the listener, which is the map's entry 0.
          {BPF_ST | BPF_MEM | BPF_W, 10, 0, -4, 0},
          copy(2, 10),
          {BPF_ALU64 | BPF_ADD, 2, 0, 0, -4},
          {BPF_LD | BPF_DW | BPF_IMM, 1, BPF_PSEUDO_MAP_FD, 0, sockets},
          {},
          call(BPF_FUNC_map_lookup_elem),
          skip(7, BPF_JEQ, 0, 0),
          // Choose it.
          copy(7, 0),
          copy(1, 6),
          copy(2, 7),
          {BPF_ALU64 | BPF_MOV, 3, 0, 0, 0},
          call(BPF_FUNC_sk_assign),
          copy(1, 7),
          call(BPF_FUNC_sk_release),
          // The end.
          {BPF_ALU64 | BPF_MOV, 0, 0, 0, SK_PASS},
          {BPF_JMP | BPF_EXIT, 0, 0, 0, 0}};
}

// It lasts as long as the descriptor that is returned.
Fd steer_to(const Fd& listener) {
  const uint32_t key = 0;
  const uint64_t value = listener.get();
  const Fd sockets(bpf(BPF_MAP_CREATE, [&](bpf_attr& map) {
    map.map_type = BPF_MAP_TYPE_SOCKMAP;
    map.key_size = sizeof(key);
    map.value_size = sizeof(value);
    map.max_entries = 1;
  }));
  bpf(BPF_MAP_UPDATE_ELEM, [&](bpf_attr& entry) {
    entry.map_fd = sockets.get();
    entry.key = address_of(&key);
    entry.value = address_of(&value);
  });
  const auto instructions = steering_program(sockets.get());
  const Fd program(bpf(BPF_PROG_LOAD, [&](bpf_attr& source) {
    source.prog_type = BPF_PROG_TYPE_SK_LOOKUP;
    source.expected_attach_type = BPF_SK_LOOKUP;
    source.insns = address_of(instructions.data());
    source.insn_cnt = instructions.size();
    source.license = address_of("Apache-2.0");
  }));
  const Fd network = open_file("/proc/self/ns/net", O_RDONLY);
  return Fd(bpf(BPF_LINK_CREATE, [&](bpf_attr& link) {
    link.link_create.prog_fd = program.get();
    link.link_create.target_fd = network.get();
    link.link_create.attach_type = BPF_SK_LOOKUP;
  }));
}

// As `ip route add local default dev lo src 127.0.0.1`. IPv6 has only ::1 to choose from.
void route_to_loopback(uint8_t family) {
  struct Attribute {
    rtattr header;
    uint32_t value;
  };
  struct {
    nlmsghdr header;
    rtmsg route;
    Attribute device, source;
  } request{.header = {.nlmsg_type = RTM_NEWROUTE,
                       .nlmsg_flags = NLM_F_REQUEST | NLM_F_CREATE | NLM_F_ACK},
            .route = {.rtm_family = family,
                      .rtm_table = RT_TABLE_LOCAL,
                      .rtm_protocol = RTPROT_BOOT,
                      .rtm_scope = RT_SCOPE_HOST,
                      .rtm_type = RTN_LOCAL},
            .device = {{sizeof(Attribute), RTA_OIF}, kLoopbackDevice},
            .source = {{sizeof(Attribute), RTA_PREFSRC}, htonl(INADDR_LOOPBACK)}};
  request.header.nlmsg_len = sizeof(request) - (family == AF_INET ? 0 : sizeof(Attribute));
  const Fd kernel = new_socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
  check(write(kernel.get(), &request, request.header.nlmsg_len), "add a route");
  struct {
    nlmsghdr header;
    int error;
  } reply{};
  check(read(kernel.get(), &reply, sizeof(reply)), "add a route");
  if (reply.error != 0) fail_system(-reply.error, "add a route");
}

}  // namespace

Trap::Trap()
    : taps_{open_tap(true), open_tap(false)},
      injectors_{open_injector(AF_INET), open_injector(AF_INET6)},
      listener_(open_listener()),
      steering_(steer_to(listener_)) {
  route_to_loopback(AF_INET);
  route_to_loopback(AF_INET6);
}

// The address only picks the route. If this fails, the code's kernel sends its SYN again.
void Trap::inject(std::string_view packet) const {
  const auto send_to = [&](const Fd& injector, auto address) {
    sendto(injector.get(), packet.data(), packet.size(), 0, reinterpret_cast<sockaddr*>(&address),
           sizeof(address));
  };
  if (packet[0] >> 4U == 4) {
    send_to(injectors_[0], sockaddr_in{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}});
  } else {
    send_to(injectors_[1], sockaddr_in6{AF_INET6, 0, 0, in6addr_loopback, 0});
  }
}

std::optional<std::pair<Flow, Fd>> Trap::accept() const {
  sockaddr_in6 source{};
  sockaddr_in6 dialled{};
  socklen_t size = sizeof(source);
  Fd socket(accept4(listener_.get(), reinterpret_cast<sockaddr*>(&source), &size,
                    SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!socket) return std::nullopt;
  getsockname(socket.get(), reinterpret_cast<sockaddr*>(&dialled), &size);
  const auto bytes =
      std::span(dialled.sin6_addr.s6_addr).subspan(IN6_IS_ADDR_V4MAPPED(&dialled.sin6_addr) * 12UL);
  return std::pair(
      Flow{{bytes.begin(), bytes.end()}, ntohs(dialled.sin6_port), ntohs(source.sin6_port)},
      std::move(socket));
}

}  // namespace cloche::guest
// NOLINTEND(misc-redundant-expression, *-signed-bitwise)
