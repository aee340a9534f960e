// An interceptor in the guest's kernel.
//
// Every address is routed to loopback, and a BPF program gives all that is not for 127.0.0.0/8 or
// ::1 to one listener. That listener ignores a SYN until the agent sends it again with a mark.
#include <linux/bpf.h>
#include <linux/filter.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>
#include <span>

#include "base/netlink.h"
#include "guest/net/interceptor.h"
#include "guest/net/raw_sockets.h"

// NOLINTBEGIN(misc-redundant-expression, *-signed-bitwise): BPF opcodes are written this way.
namespace cloche::guest {
namespace {

constexpr int kMark = 1;
constexpr uint32_t kMarkField = SKF_AD_OFF + SKF_AD_MARK;
constexpr uint32_t kWholePacket = UINT32_MAX;

void attach(const Fd& socket, std::vector<sock_filter> filter) {
  set_option(socket, SO_ATTACH_FILTER,
             sock_fprog{static_cast<uint16_t>(filter.size()), filter.data()});
}

// The tap receives the unmarked SYNs that are not for loopback.
Fd open_syn_tap(bool is_ipv4) {
  Fd tap = open_tap(is_ipv4 ? AF_INET : AF_INET6, kLoopbackInterface);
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
  return tap;
}

// The listener serves IPv4 and IPv6, and is bound to an address that no program would dial.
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
          // Assign the connection to the listener.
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

// The steering lasts as long as the returned descriptor is open.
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

class BpfInterceptor final : public Interceptor {
 public:
  BpfInterceptor() {
    injector_.set_mark(kMark);
    for (const uint8_t family : {AF_INET, AF_INET6}) Netlink().add_local_default_route(family);
  }

  [[nodiscard]] std::array<int, 2> taps() const override {
    return {taps_[0].get(), taps_[1].get()};
  }
  std::vector<Syn> read(int tap) override {
    auto packet = Packet::parse(read_some(tap).value_or(""));
    if (!packet || packet->protocol != IPPROTO_TCP) return {};
    return {Syn{std::move(*packet)}};
  }
  void admit(const Syn& syn) override { injector_.send(syn.packet); }
  void refuse(const Syn& syn) override { injector_.send(syn.packet.refusal()); }

  [[nodiscard]] int listener() const override { return listener_.get(); }
  std::optional<std::pair<Flow, Fd>> accept() override;

 private:
  std::array<Fd, 2> taps_{open_syn_tap(true), open_syn_tap(false)};
  Injector injector_;
  Fd listener_ = open_listener();
  Fd steering_ = steer_to(listener_);
};

std::optional<std::pair<Flow, Fd>> BpfInterceptor::accept() {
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

}  // namespace

std::unique_ptr<Interceptor> make_bpf_interceptor() { return std::make_unique<BpfInterceptor>(); }

}  // namespace cloche::guest
// NOLINTEND(misc-redundant-expression, *-signed-bitwise)
