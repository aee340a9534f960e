// An interceptor that translates addresses itself.
//
// The default route leads to an interface that drops packets, and the agent reads them there. It
// forwards the packets of an admitted connection to its own listener, as if they came from a port
// of kPeer. The listener's replies to kPeer take the default route too, and are translated back. So
// the guest's kernel runs both ends of TCP, and retransmits any packet that is lost.
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <cstring>
#include <deque>
#include <map>

#include "base/netlink.h"
#include "guest/net/interceptor.h"
#include "guest/net/raw_sockets.h"

namespace cloche::guest {
namespace {

constexpr const char* kPeer = "198.19.255.254";
constexpr uint16_t kListenerPort = 1;
constexpr size_t kMostPacketsAtOnce = 64;
constexpr size_t kLargestPacket = UINT16_MAX + 40;
constexpr size_t kMostMappings = 30'000;
constexpr size_t kMostClosedMappings = 1000;  // Their last packets may still be on the way.
// gVisor's raw sockets refuse packets that are quite as large as loopback allows.
constexpr uint32_t kLargestSegment = 60'000;

bool is_syn(const Packet& packet) { return (packet.flags() & (TH_SYN | TH_ACK)) == TH_SYN; }

bool is_for_loopback(const Packet& packet) {
  static const std::string ipv6_loopback = address_bytes("::1");
  return packet.is_ipv4() ? packet.destination[0] == IN_LOOPBACKNET
                          : packet.destination == ipv6_loopback;
}

// Linux and gVisor both put the maximum segment size option first.
void limit_segment_size(Packet& packet) {
  constexpr size_t kOptions = 20;
  if ((packet.flags() & TH_SYN) != 0 && packet.payload.size() >= kOptions + TCPOLEN_MAXSEG &&
      packet.field(kOptions, 1) == TCPOPT_MAXSEG)
    packet.set_field(kOptions + 2, 2, std::min(packet.field(kOptions + 2, 2), kLargestSegment));
}

class NatInterceptor final : public Interceptor {
 public:
  explicit NatInterceptor(NatLayout layout)
      : exit_(layout.exit),
        own_address_(address_bytes(layout.listener)),
        taps_{open_tap(AF_INET, layout.tap), open_tap(AF_INET6, layout.tap)},
        listener_(new_socket(AF_INET, SOCK_STREAM, 0)) {
    sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(kListenerPort)};
    std::memcpy(&address.sin_addr, own_address_.data(), sizeof(address.sin_addr));
    check(bind(listener_.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)), "bind");
    check(listen(listener_.get(), SOMAXCONN), "listen");
    resume();
  }

  [[nodiscard]] std::array<int, 2> taps() const override {
    return {taps_[0].get(), taps_[1].get()};
  }

  std::vector<Syn> read(int tap) override {
    std::vector<Syn> syns;
    for (size_t count = 0; count < kMostPacketsAtOnce; ++count) {
      const ssize_t size = recv(tap, buffer_.data(), buffer_.size(), 0);
      if (size < 0) break;
      auto packet = Packet::parse({buffer_.data(), static_cast<size_t>(size)});
      if (!packet || is_for_loopback(*packet)) continue;
      if (packet->protocol == IPPROTO_UDP) injector_.send(packet->refusal());
      if (packet->protocol != IPPROTO_TCP) continue;
      if (packet->destination == peer_) {
        forward_to_code(std::move(*packet));
      } else if (const auto port = port_for(*packet)) {
        forward_to_listener(std::move(*packet), *port);
      } else if (is_syn(*packet)) {
        hold(syns.emplace_back(std::move(*packet)));
      } else if ((packet->flags() & TH_RST) == 0) {
        injector_.send(packet->refusal());
      }
    }
    return syns;
  }

  void admit(const Syn& syn) override {
    held_.erase(syn.flow());
    if (port_for(syn.packet)) return;
    if (mappings_.size() == kMostMappings) return refuse(syn);
    while (last_port_ <= kListenerPort || mappings_.contains(last_port_)) ++last_port_;
    mappings_[last_port_] = {syn.flow(), syn.packet.source, sequence_of(syn.packet)};
    ports_[syn.flow()] = last_port_;
    forward_to_listener(syn.packet, last_port_);
  }

  void refuse(const Syn& syn) override {
    held_.erase(syn.flow());
    injector_.send(syn.packet.refusal());
  }

  [[nodiscard]] int listener() const override { return listener_.get(); }

  std::optional<std::pair<Flow, Fd>> accept() override {
    while (true) {
      sockaddr_in source{};
      socklen_t size = sizeof(source);
      Fd socket(accept4(listener_.get(), reinterpret_cast<sockaddr*>(&source), &size,
                        SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (!socket) return std::nullopt;
      saw_handshake_ = true;
      const auto found = mappings_.find(ntohs(source.sin_port));
      if (found != mappings_.end() && std::memcmp(&source.sin_addr, peer_.data(), 4) == 0)
        return std::pair(found->second.flow, std::move(socket));
    }
  }

  // gVisor may hang when it restores a socket that is still connecting. So until `resume`, each SYN
  // is admitted at once. A connection that the host then refuses is closed, with nothing sent.
  void prepare_to_save() override {
    holds_syns_ = saw_handshake_ = false;
    for (const auto& [flow, syn] : std::exchange(held_, {})) admit(syn);
  }

  bool take_handshakes() override { return std::exchange(saw_handshake_, false); }

  void resume() override {
    holds_syns_ = true;
    const Netlink kernel;
    kernel.add_default_route(AF_INET, exit_);
    if (injector_.can_send_ipv6()) kernel.add_default_route(AF_INET6, exit_);
  }

 private:
  struct Mapping {
    Flow flow;
    std::string source;
    uint32_t first_sequence = 0;
    bool code_has_finished = false, listener_has_finished = false;
    bool is_closed = false;
  };

  static uint32_t sequence_of(const Packet& packet) { return packet.field(4, 4); }

  void hold(const Syn& syn) {
    if (!holds_syns_) return admit(syn);
    if (held_.size() < kMostMappings) held_.insert_or_assign(syn.flow(), syn);
  }

  // A SYN with another sequence number opens a new connection from the same port.
  [[nodiscard]] std::optional<uint16_t> port_for(const Packet& packet) const {
    const auto found = ports_.find(Flow::of(packet));
    if (found == ports_.end()) return std::nullopt;
    const bool is_new =
        is_syn(packet) && sequence_of(packet) != mappings_.at(found->second).first_sequence;
    return is_new ? std::nullopt : std::optional(found->second);
  }

  void forward_to_listener(Packet packet, uint16_t port) {
    packet.source = peer_;
    packet.destination = own_address_;
    packet.set_ports(port, kListenerPort);
    forward(packet, port, &Mapping::code_has_finished);
  }

  void forward_to_code(Packet packet) {
    const uint16_t port = packet.destination_port();
    const auto found = mappings_.find(port);
    if (found == mappings_.end()) {
      if ((packet.flags() & TH_RST) == 0) injector_.send(packet.refusal());
      return;
    }
    const Flow& flow = found->second.flow;
    packet.source = flow.address;
    packet.destination = found->second.source;
    packet.set_ports(flow.port, flow.source_port);
    forward(packet, port, &Mapping::listener_has_finished);
  }

  void forward(Packet& packet, uint16_t port, bool Mapping::* has_finished) {
    limit_segment_size(packet);
    injector_.send(packet);
    if ((packet.flags() & TH_SYN) != 0) saw_handshake_ = true;
    Mapping& mapping = mappings_.at(port);
    if ((packet.flags() & TH_FIN) != 0) mapping.*has_finished = true;
    const bool is_over = (packet.flags() & TH_RST) != 0 ||
                         (mapping.code_has_finished && mapping.listener_has_finished);
    if (!is_over || std::exchange(mapping.is_closed, true)) return;
    closed_.push_back(port);
    if (closed_.size() > kMostClosedMappings) forget_oldest();
  }

  void forget_oldest() {
    const auto mapping = mappings_.extract(closed_.front());
    closed_.pop_front();
    const auto port = ports_.find(mapping.mapped().flow);
    if (port != ports_.end() && port->second == mapping.key()) ports_.erase(port);
  }

  uint32_t exit_;
  std::string own_address_;
  std::string peer_ = address_bytes(kPeer);
  std::array<Fd, 2> taps_;
  Injector injector_;
  Fd listener_;
  std::string buffer_ = std::string(kLargestPacket, '\0');

  bool holds_syns_ = true;
  bool saw_handshake_ = false;
  std::map<Flow, Syn> held_;
  std::map<uint16_t, Mapping> mappings_;  // By the port of kPeer.
  std::map<Flow, uint16_t> ports_;
  std::deque<uint16_t> closed_;
  uint16_t last_port_ = 0;
};

}  // namespace

std::unique_ptr<Interceptor> make_nat_interceptor(NatLayout layout) {
  return std::make_unique<NatInterceptor>(layout);
}

}  // namespace cloche::guest
