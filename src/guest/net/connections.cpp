#include "guest/net/connections.h"

#include <netinet/tcp.h>

#include "wire/datagram.h"

namespace cloche::guest {
namespace {

using wire::Stdio;

constexpr Duration kHandshakeTime = 10s;  // It fails only if the code has stopped waiting.
constexpr Duration kRedialTime = 50ms;

// By the kernel's table for that protocol.
bool is_bound(std::string_view protocol, int family, uint16_t port) {
  const std::string table = read_file(cat("/proc/net/", protocol, family == AF_INET ? "" : "6"));
  return std::ranges::any_of(split(table, '\n'), [port](std::string_view line) {
    const auto fields = split(line, ':');  // The slot, the address, and then the port.
    return fields.size() > 2 && std::strtoul(std::string(fields[2]).c_str(), nullptr, 16) == port;
  });
}

// Nothing if it is refused. One that is under way counts if the port is bound.
Fd dial_loopback(int family, int type, uint16_t port) {
  Fd line(socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const auto reaches = [&](auto address) {
    const auto* any = reinterpret_cast<sockaddr*>(&address);
    if (connect(line.get(), any, sizeof(address)) == 0) return true;
    pollfd state{.fd = line.get(), .events = POLLOUT, .revents = 0};
    if (errno != EINPROGRESS) return false;
    // No answer means a full backlog, or a refusal that is late because the host is busy.
    if (poll(&state, 1, 10) <= 0) return is_bound("tcp", family, port);
    return (state.revents & POLLERR) == 0;
  };
  const bool is_open =
      family == AF_INET ? reaches(sockaddr_in{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}})
                        : reaches(sockaddr_in6{AF_INET6, htons(port), 0, in6addr_loopback, 0});
  return is_open ? std::move(line) : Fd();
}

Fd dial(const wire::Dial& order) {
  for (const int family : {AF_INET, AF_INET6}) {
    // A datagram to the wrong family would be lost.
    if (order.is_udp && !is_bound("udp", family, order.port)) continue;
    if (Fd line = dial_loopback(family, order.is_udp ? SOCK_DGRAM : SOCK_STREAM, order.port))
      return line;
  }
  return {};
}

// Turns datagrams into a stream, and back.
class Framer {
 public:
  Framer(Fd datagrams, Fd stream) : datagrams_(std::move(datagrams)), stream_(std::move(stream)) {
    set_nonblocking(stream_.get());
  }

  void advance(Poller& poller) {
    if (!stream_) return;
    poller.watch(stream_.get(), POLLIN, [this] { unframe(); });
    if (framed_.empty()) return poller.watch(datagrams_.get(), POLLIN, [this] { frame(); });
    poller.watch(stream_.get(), POLLOUT, [this] {
      framed_.erase(0, std::max(write(stream_.get(), framed_.data(), framed_.size()), 0L));
    });
  }

 private:
  void frame() {
    std::string bytes(UINT16_MAX, '\0');
    const ssize_t size = read(datagrams_.get(), bytes.data(), bytes.size());
    if (size >= 0) framed_ = wire::frame_datagram(bytes.substr(0, size));
  }

  void unframe() {
    const auto bytes = read_some(stream_.get());
    if (bytes == "") return stream_.close();
    unframed_ += bytes.value_or("");
    while (const auto datagram = wire::take_datagram(unframed_)) {
      send(datagrams_.get(), datagram->data(), datagram->size(), 0);
    }
  }

  Fd datagrams_, stream_;
  std::string framed_, unframed_;
};

class Inbound : public Connection {
 public:
  Inbound(wire::Mux& mux, const wire::Dial& order)
      : Connection(mux, order.job),
        order_(order),
        deadline_(Clock::now() + order.patience_ms * 1ms) {}

  void advance(Poller& poller) override {
    Connection::advance(poller);
    if (framer_ && !is_over()) framer_->advance(poller);
  }

 private:
  void open(Poller& poller) override {
    if (Clock::now() < next_try_) return poller.wake_at(next_try_);
    Fd line = dial(order_);
    if (!line && Clock::now() < deadline_)
      return poller.wake_at(next_try_ = Clock::now() + kRedialTime);
    if (!line) {
      tell(wire::Exited{.code = ECONNREFUSED});
      return give_up();
    }
    tell(wire::Started{});
    if (!order_.is_udp) return join(std::move(line));
    SocketPair pair = make_socket_pair();
    set_nonblocking(pair.ours.get());
    framer_.emplace(std::move(line), std::move(pair.theirs));
    join(std::move(pair.ours));
  }

  wire::Dial order_;
  Clock::time_point deadline_, next_try_;
  std::optional<Framer> framer_;
};

}  // namespace

void Connection::advance(Poller& poller) {
  if (!socket_ && !inlet().is_closed()) open(poller);
  if (socket_ && !inlet().is_closed()) {
    inlet().advance(socket_.get(), poller);
    if (inlet().is_closed() && !resets_) shutdown(socket_.get(), SHUT_WR);
  }
  advance_outlets(poller, false);
}

void Connection::stop(int signal) {
  if (!socket_) return give_up();
  if (signal != 0) reset_at_the_end();
}

void Connection::reset_at_the_end() {
  resets_ = true;
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  if (socket_) setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
}

void Connection::join(Fd socket) {
  socket_ = std::move(socket);
  const int on = 1;
  setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  if (resets_) reset_at_the_end();
  outlet(Stdio::Out).attach(socket_.get());
}

void Outbound::open(Poller& poller) {
  if (admitted_) {
    Fd socket = network_.take(*admitted_);
    if (!socket && Clock::now() < deadline_) return poller.wake_at(deadline_);
    network_.forget(*admitted_);
    admitted_.reset();
    if (socket) return join(std::move(socket));
    outlet(Stdio::Out).cut_off();
    give_up();
  } else if (!wish_) {
    wish_ = network_.next();
    if (wish_) tell(network_.describe(*wish_));
  }
}

void Outbound::judge(bool is_granted) {
  if (!wish_) return;
  network_.settle(*wish_, is_granted);
  if (const auto* syn = std::get_if<Syn>(&*wish_); syn != nullptr && is_granted) {
    admitted_ = syn->flow();
    deadline_ = Clock::now() + kHandshakeTime;
  } else {
    give_up();
  }
  wish_.reset();
}

// The host may have a server's whole answer before the handshake here is complete.
void Outbound::stop(int signal) {
  judge(false);
  if (!admitted_) return Connection::stop(signal);
  if (signal != 0) reset_at_the_end();
}

std::unique_ptr<Job> start_inbound(wire::Mux& mux, const wire::Dial& order) {
  return std::make_unique<Inbound>(mux, order);
}

}  // namespace cloche::guest
