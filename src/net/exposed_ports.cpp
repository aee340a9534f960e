#include "net/exposed_ports.h"

#include <algorithm>
#include <map>

#include "io/sockets.h"
#include "net/relay.h"
#include "wire/datagram.h"

namespace cloche::net {
namespace {

constexpr Duration kListenTime = 30s;
constexpr Duration kListenTimeOnRequest = 3s;
constexpr Duration kPeerLife = 60s;
constexpr size_t kMostQueuedBytes = 256 * kKiB;

}  // namespace

// Someone who sends datagrams to an exposed port.
class ExposedPorts::Peer {
 public:
  void queue(std::string_view datagram) {
    last_heard = Clock::now();
    if (queued_.size() < kMostQueuedBytes) queued_ += wire::frame_datagram(datagram);
    changed_.notify();
  }

  // Returns once the peer has been silent for a while.
  Task<> to_guest(wire::Job& job) {
    for (bool goes_on = true; goes_on;) {
      goes_on = co_await within(kPeerLife, changed_.until([this] { return !queued_.empty(); }));
      const std::string bytes = std::exchange(queued_, {});
      if (goes_on) goes_on = co_await job.write(bytes);
    }
  }

  static Task<> from_guest(wire::Job& job, int socket, sockaddr_in address) {
    for (std::string stream;;) {
      const std::string bytes = co_await job.read(wire::Stdio::Out);
      if (bytes.empty()) co_return;
      stream += bytes;
      while (const auto datagram = wire::take_datagram(stream)) {
        sendto(socket, datagram->data(), datagram->size(), 0, reinterpret_cast<sockaddr*>(&address),
               sizeof(address));
      }
    }
  }

  Clock::time_point last_heard;
  Latch dismissed;

 private:
  std::string queued_;
  Condition changed_;
};

ExposedPorts::ExposedPorts(const std::vector<PortMapping>& ports, size_t most, Relay relay)
    : most_(most), relay_(std::move(relay)) {
  for (const PortMapping& port : ports) add(port);
}

std::vector<PortMapping> ExposedPorts::ports() const {
  std::vector<PortMapping> mappings;
  std::ranges::transform(ports_, std::back_inserter(mappings), &Port::mapping);
  return mappings;
}

PortMapping ExposedPorts::add(PortMapping mapping) {
  Fd socket = bind_port(mapping);
  ports_.push_back(std::make_shared<Port>(Port{mapping, std::move(socket), kListenTime}));
  note_change();
  return mapping;
}

bool ExposedPorts::remove(int64_t internal, bool is_udp) {
  const auto removed = std::erase_if(ports_, [&](const SharedPort& port) {
    if (port->mapping.internal != internal || port->mapping.is_udp != is_udp) return false;
    port->removed.set();
    return true;
  });
  note_change();
  return removed > 0;
}

Fd ExposedPorts::connect(uint16_t internal) {
  if (incoming_.size() + requested_.size() >= most_) {
    throw Error(Fault::Busy,
                cat(most_, " connections are open (the limit connections); close some"), 1);
  }
  SocketPair pair = make_socket_pair();
  set_nonblocking(pair.ours.get());
  set_nonblocking(pair.theirs.get());
  requested_.emplace_back(std::make_shared<Port>(Port{{internal}, Fd(), kListenTimeOnRequest}),
                          std::move(pair.ours));
  note_change();
  return std::move(pair.theirs);
}

void ExposedPorts::note_change() {
  has_changed_ = true;
  changed_.notify();
}

Task<> ExposedPorts::serve(wire::Link& link) {
  return both(both(incoming_.run(), peers_.run()), listen_on_all(link));
}

Task<> ExposedPorts::listen_on_all(wire::Link& link) {
  while (true) {
    has_changed_ = false;
    for (auto& [port, client] : std::exchange(requested_, {}))
      incoming_.start(isolate_failure(connect_in(link, port, std::move(client))));
    Task<> listening = changed_.until([this] { return has_changed_; });
    for (const SharedPort& port : ports_) {
      listening = either(std::move(listening),
                         port->mapping.is_udp ? receive_all(link, port) : accept_all(link, port));
    }
    co_await std::move(listening);
  }
}

std::vector<int64_t> ExposedPorts::silent_ports() const {
  std::vector<int64_t> silent;
  for (const SharedPort& port : ports_) {
    if (port->was_asked && !port->has_answered) silent.push_back(port->mapping.internal);
  }
  return silent;
}

Task<std::unique_ptr<wire::Job>> ExposedPorts::dial_guest(wire::Link& link, Port& port) {
  port.was_asked = true;
  if (before_dial_) co_await before_dial_();
  const wire::Dial message{
      .port = static_cast<uint16_t>(port.mapping.internal),
      .is_udp = port.mapping.is_udp,
      .wait_ms = port.has_answered ? 0 : static_cast<uint32_t>(port.listen_time / 1ms)};
  co_await link.until_caught_up();
  auto job = std::make_unique<wire::Job>(link, message);
  close_spare_streams(*job);
  const bool has_answered = co_await job->has_started();
  if (!has_answered) co_return nullptr;
  port.has_answered = true;
  co_return job;
}

Task<> ExposedPorts::accept_all(wire::Link& link, SharedPort port) {
  while (true) {
    co_await incoming_.until_fewer_than(most_);
    Fd client = co_await accept_from(port->socket.get());
    tune_tcp(client);
    incoming_.start(isolate_failure(connect_in(link, port, std::move(client))));
  }
}

Task<> ExposedPorts::connect_in(wire::Link& link, SharedPort port, Fd client) {
  SocketStream peer(std::move(client));
  const bool has_ended = co_await race(relay_tcp(link, *port, peer), port->removed.wait());
  if (!has_ended) peer.reset();
}

Task<> ExposedPorts::relay_tcp(wire::Link& link, Port& port, Stream& peer) {
  const auto job = co_await dial_guest(link, port);
  if (!job) co_return peer.reset();
  co_await relay_(*job, peer);
}

Task<> ExposedPorts::receive_all(wire::Link& link, SharedPort port) {
  const int socket = port->socket.get();
  auto& peers = port->peers;
  std::string bytes(UINT16_MAX, '\0');
  while (true) {
    co_await until_ready(socket, POLLIN);
    sockaddr_in address{};
    socklen_t length = sizeof(address);
    const ssize_t size = recvfrom(socket, bytes.data(), bytes.size(), 0,
                                  reinterpret_cast<sockaddr*>(&address), &length);
    if (size < 0) continue;
    const std::pair key(address.sin_addr.s_addr, address.sin_port);
    auto peer = peers[key].lock();
    if (!peer) {
      std::erase_if(peers, [](const auto& entry) { return entry.second.expired(); });
      // Most clients ask once, from a new port. Evict the peer that has been idle longest.
      if (peers.size() >= most_) {
        const auto quietest = std::ranges::min_element(
            peers, {}, [](const auto& entry) { return entry.second.lock()->last_heard; });
        peers.extract(quietest).mapped().lock()->dismissed.set();
      }
      peers[key] = peer = std::make_shared<Peer>();
      peers_.start(isolate_failure(run_peer(link, port, address, peer)));
    }
    peer->queue(std::string_view(bytes).substr(0, size));
  }
}

Task<> ExposedPorts::run_peer(wire::Link& link, SharedPort port, sockaddr_in address,
                              std::shared_ptr<Peer> peer) {
  co_await either(relay_udp(link, *port, address, *peer),
                  either(peer->dismissed.wait(), port->removed.wait()));
}

Task<> ExposedPorts::relay_udp(wire::Link& link, Port& port, sockaddr_in address, Peer& peer) {
  const auto job = co_await dial_guest(link, port);
  if (!job) co_return;
  co_await either(peer.to_guest(*job), Peer::from_guest(*job, port.socket.get(), address));
}

}  // namespace cloche::net
