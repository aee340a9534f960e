#include "net/exposed_ports.h"

#include <algorithm>
#include <map>

#include "base/sockets.h"
#include "net/relay.h"
#include "wire/datagram.h"

namespace cloche::net {
namespace {

// A URL is known before the code listens. Until its port first answers, a client is kept waiting.
constexpr Duration kListenTime = 30s;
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

ExposedPorts::ExposedPorts(std::vector<PortMapping> ports, size_t most, Carry carry)
    : most_(most),
      carry_(std::move(carry)),
      ports_(std::move(ports)),
      was_asked_(ports_.size()),
      has_answered_(ports_.size()) {
  for (PortMapping& port : ports_) sockets_.push_back(bind_port(port));
}

Task<> ExposedPorts::serve(wire::Link& link) {
  Task<> everything = both(incoming_.run(), peers_.run());
  for (size_t index = 0; index < ports_.size(); ++index) {
    everything = both(std::move(everything),
                      ports_[index].is_udp ? receive_all(link, index) : accept_all(link, index));
  }
  return everything;
}

std::vector<int64_t> ExposedPorts::silent_ports() const {
  std::vector<int64_t> silent;
  for (size_t index = 0; index < ports_.size(); ++index) {
    if (was_asked_[index] && !has_answered_[index]) silent.push_back(ports_[index].internal);
  }
  return silent;
}

Task<std::unique_ptr<wire::Job>> ExposedPorts::dial_guest(wire::Link& link, size_t index) {
  was_asked_[index] = true;
  if (doorbell_) co_await doorbell_();
  const wire::Dial order{
      .port = static_cast<uint16_t>(ports_[index].internal),
      .is_udp = ports_[index].is_udp,
      .patience_ms = has_answered_[index] ? 0 : static_cast<uint32_t>(kListenTime / 1ms)};
  co_await link.until_caught_up();
  auto job = std::make_unique<wire::Job>(link, order);
  close_spare_streams(*job);
  const bool has_answered = co_await job->has_started();
  if (!has_answered) co_return nullptr;
  has_answered_[index] = true;
  co_return job;
}

Task<> ExposedPorts::accept_all(wire::Link& link, size_t index) {
  while (true) {
    co_await incoming_.until_fewer_than(most_);
    Fd client = co_await accept_from(sockets_[index].get());
    incoming_.start(on_its_own(come_in(link, index, std::move(client))));
  }
}

Task<> ExposedPorts::come_in(wire::Link& link, size_t index, Fd client) {
  const auto job = co_await dial_guest(link, index);
  if (!job) co_return reset_on_close(client);
  tune_tcp(client);
  co_await carry_(*job, client.get());
}

Task<> ExposedPorts::receive_all(wire::Link& link, size_t index) {
  const int socket = sockets_[index].get();
  std::map<std::pair<uint32_t, uint16_t>, std::weak_ptr<Peer>> peers;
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
      // Most clients ask once, from a new port. The one that has been quiet longest gives way.
      if (peers.size() >= most_) {
        const auto quietest = std::ranges::min_element(
            peers, {}, [](const auto& entry) { return entry.second.lock()->last_heard; });
        peers.extract(quietest).mapped().lock()->dismissed.set();
      }
      peers[key] = peer = std::make_shared<Peer>();
      peers_.start(on_its_own(host_peer(link, index, address, peer)));
    }
    peer->queue(std::string_view(bytes).substr(0, size));
  }
}

Task<> ExposedPorts::host_peer(wire::Link& link, size_t index, sockaddr_in address,
                               std::shared_ptr<Peer> peer) {
  co_await either(converse(link, index, address, *peer), peer->dismissed.wait());
}

Task<> ExposedPorts::converse(wire::Link& link, size_t index, sockaddr_in address, Peer& peer) {
  const auto job = co_await dial_guest(link, index);
  if (!job) co_return;
  co_await either(peer.to_guest(*job), Peer::from_guest(*job, sockets_[index].get(), address));
}

}  // namespace cloche::net
