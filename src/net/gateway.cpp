#include "net/gateway.h"

#include <algorithm>

#include "base/scope_exit.h"
#include "base/sockets.h"
#include "base/text_file.h"
#include "net/relay.h"
#include "wire/datagram.h"

namespace cloche::net {
namespace {

constexpr size_t kMostDenials = 100;
constexpr size_t kSpareLookups = 16;
constexpr Duration kDrainTime = 10s;
// A URL is known before the code listens. Until its port first answers, a client is kept waiting.
constexpr Duration kListenTime = 30s;
constexpr Duration kPeerLife = 60s;
constexpr size_t kMostQueuedBytes = 256 * kKiB;

// A lack of descriptors costs one connection, and not the sandbox.
Task<> on_its_own(Task<> connection) {
  try {
    co_await std::move(connection);
  } catch (const std::exception& failure) {
    if (is_cancellation(failure) || as_error(failure).fault() == Fault::GuestFailure) throw;
  }
}

// They are not used, and so must not be a way to fill the host's memory.
void close_spare_streams(wire::Job& job) {
  job.close(wire::Stdio::Err);
  job.close(wire::Stdio::Notes);
}

std::string read_authority(const std::string& path) {
  if (path.empty()) return "";
  std::string text = read_text_file(path, kMiB, Fault::InvalidConfig);
  if (text.find("-----BEGIN CERTIFICATE") == std::string::npos ||
      text.find("PRIVATE KEY") != std::string::npos) {
    fail(Fault::InvalidConfig, "extra_ca is ", quote(path),
         "; give a PEM file with certificates, and no key, since the code can read it");
  }
  return text;
}

}  // namespace

// Someone who sends datagrams to an exposed port.
class Gateway::Peer {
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

Gateway::Gateway(const Access& access, size_t most, const Settings& settings)
    : most_(most),
      policy_(access.allowed_domains, settings.allowed_ranges),
      ports_(access.ports),
      was_asked_(ports_.size()),
      has_answered_(ports_.size()) {
  for (PortMapping& port : ports_) sockets_.push_back(bind_port(port));
  if (!access.goes_out()) return;
  dialer_ = std::make_unique<Dialer>(policy_, settings);
  opening_ = {read_authority(settings.extra_ca)};
}

Task<> Gateway::serve(wire::Link& link) {
  Task<> everything = both(outgoing_.run(), both(incoming_.run(), peers_.run()));
  if (dialer_) everything = both(std::move(everything), catch_all(link));
  for (size_t index = 0; index < ports_.size(); ++index) {
    everything = both(std::move(everything),
                      ports_[index].is_udp ? receive_all(link, index) : accept_all(link, index));
  }
  return everything;
}

Task<> Gateway::drain() {
  if (sending_ > 0) co_await within(kDrainTime, changed_.until([this] { return sending_ == 0; }));
}

std::vector<int64_t> Gateway::silent_ports() const {
  std::vector<int64_t> silent;
  for (size_t index = 0; index < ports_.size(); ++index) {
    if (was_asked_[index] && !has_answered_[index]) silent.push_back(ports_[index].internal);
  }
  return silent;
}

std::vector<Denial> Gateway::take_denials(bool& is_complete) {
  is_complete = !std::exchange(has_more_denials_, false);
  return std::exchange(denials_, {});
}

void Gateway::deny(std::string_view host, uint16_t port, std::string reason) {
  Denial denial{printable(host), port, std::move(reason)};
  if (std::ranges::count(denials_, denial) > 0) return;
  has_more_denials_ = denials_.size() == kMostDenials;
  if (!has_more_denials_) denials_.push_back(std::move(denial));
}

Task<> Gateway::catch_all(wire::Link& link) {
  while (true) {
    co_await outgoing_.until_fewer_than(most_ + kSpareLookups);
    co_await link.until_caught_up();
    auto job = std::make_unique<wire::Job>(link, wire::Catch());
    close_spare_streams(*job);
    auto wanted = co_await job->expect<wire::Wanted>();
    co_await heed_cancellation();  // A group that has ended would keep the job past its link.
    outgoing_.start(on_its_own(go_out(std::move(job), std::move(wanted))));
  }
}

// The guest takes a job that ends without a verdict for a refusal.
Task<> Gateway::go_out(std::unique_ptr<wire::Job> job, wire::Wanted wanted) {
  const std::string& host = wanted.host;
  const uint16_t port = wanted.port;
  if (port == 0) {
    const bool exists = co_await dialer_->exists(host);
    co_return job->judge(exists);
  }
  if (connections_ == most_)
    co_return deny(host, port, cat(most_, " connections are open (the limit connections)"));
  ++connections_;
  const ScopeExit leave([this] { --connections_; });
  Fd socket;
  try {
    socket = co_await dialer_->dial(host, port);
  } catch (const Refusal& refusal) {
    deny(host, port, refusal.what());
  }
  if (!socket) co_return;
  job->judge(true);
  Inspector inspector([&](std::string_view name) { return policy_.check_host(name, port); });
  co_await carry(*job, socket.get(), policy_.has_allowlist() ? &inspector : nullptr);
  if (const auto& objection = inspector.objection())
    deny(objection->host.empty() ? host : objection->host, port, objection->reason);
}

Task<> Gateway::carry(wire::Job& job, int socket, Inspector* inspector) {
  ++sending_;
  bool is_sending = true;
  const std::function<void()> on_sent = [&] {
    if (std::exchange(is_sending, false)) --sending_;
    changed_.notify();
  };
  const ScopeExit leave(on_sent);
  co_await relay(job, socket, inspector, on_sent);
}

Task<std::unique_ptr<wire::Job>> Gateway::dial_guest(wire::Link& link, size_t index) {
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

Task<> Gateway::accept_all(wire::Link& link, size_t index) {
  while (true) {
    co_await incoming_.until_fewer_than(most_);
    Fd client = co_await accept_from(sockets_[index].get());
    incoming_.start(on_its_own(come_in(link, index, std::move(client))));
  }
}

Task<> Gateway::come_in(wire::Link& link, size_t index, Fd client) {
  const auto job = co_await dial_guest(link, index);
  if (!job) co_return reset_on_close(client);
  tune_tcp(client);
  co_await carry(*job, client.get(), nullptr);
}

Task<> Gateway::receive_all(wire::Link& link, size_t index) {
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

Task<> Gateway::host_peer(wire::Link& link, size_t index, sockaddr_in address,
                          std::shared_ptr<Peer> peer) {
  co_await either(converse(link, index, address, *peer), peer->dismissed.wait());
}

Task<> Gateway::converse(wire::Link& link, size_t index, sockaddr_in address, Peer& peer) {
  const auto job = co_await dial_guest(link, index);
  if (!job) co_return;
  co_await either(peer.to_guest(*job), Peer::from_guest(*job, sockets_[index].get(), address));
}

}  // namespace cloche::net
