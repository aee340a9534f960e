#include "guest/net/connections.h"

#include <netinet/tcp.h>

#include "guest/net/socket_table.h"
#include "wire/datagram.h"

namespace cloche::guest {
namespace {

using wire::Stdio;

constexpr Duration kHandshakeTime = 10s;  // Runs out only if the code has stopped waiting.
constexpr Duration kRedialTime = 50ms;

// Returns no descriptor if refused. A connection still in progress counts if the port is bound.
Fd dial_loopback(int family, int type, uint16_t port) {
  Fd connection(socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const auto connects_to = [&](auto address) {
    const auto* any = reinterpret_cast<sockaddr*>(&address);
    if (connect(connection.get(), any, sizeof(address)) == 0) return true;
    pollfd state{.fd = connection.get(), .events = POLLOUT, .revents = 0};
    if (errno != EINPROGRESS) return false;
    // No answer means a full backlog, or a refusal that is late because the host is busy.
    if (poll(&state, 1, 10) <= 0) return is_bound("tcp", family, port);
    return (state.revents & POLLERR) == 0;
  };
  const bool is_open =
      family == AF_INET
          ? connects_to(sockaddr_in{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}})
          : connects_to(sockaddr_in6{AF_INET6, htons(port), 0, in6addr_loopback, 0});
  return is_open ? std::move(connection) : Fd();
}

Fd dial(const wire::Dial& message) {
  for (const int family : {AF_INET, AF_INET6}) {
    // A datagram to the wrong family would be lost.
    if (message.is_udp && !is_bound("udp", family, message.port)) continue;
    if (Fd connection =
            dial_loopback(family, message.is_udp ? SOCK_DGRAM : SOCK_STREAM, message.port))
      return connection;
  }
  return {};
}

// Turns datagrams into a stream, and back.
class DatagramFramer {
 public:
  DatagramFramer(Fd datagrams, Fd stream)
      : datagrams_(std::move(datagrams)), stream_(std::move(stream)) {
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
  Inbound(wire::Mux& mux, const wire::Dial& message)
      : Connection(mux, message.job),
        message_(message),
        deadline_(Clock::now() + message.wait_ms * 1ms) {}

  void advance(Poller& poller) override {
    Connection::advance(poller);
    if (framer_ && !is_over()) framer_->advance(poller);
  }

 private:
  void open(Poller& poller) override {
    if (Clock::now() < next_try_) return poller.wake_at(next_try_);
    Fd connection = dial(message_);
    if (!connection && Clock::now() < deadline_)
      return poller.wake_at(next_try_ = Clock::now() + kRedialTime);
    if (!connection) {
      send_reply(wire::Exited{.code = ECONNREFUSED});
      return abandon();
    }
    send_reply(wire::Started{});
    if (!message_.is_udp) return attach_socket(std::move(connection));
    SocketPair pair = make_socket_pair();
    set_nonblocking(pair.ours.get());
    framer_.emplace(std::move(connection), std::move(pair.theirs));
    attach_socket(std::move(pair.ours));
  }

  wire::Dial message_;
  Clock::time_point deadline_, next_try_;
  std::optional<DatagramFramer> framer_;
};

}  // namespace

void Connection::advance(Poller& poller) {
  if (!socket_ && !input().is_closed()) open(poller);
  if (socket_ && !input().is_closed()) {
    input().advance(socket_.get(), poller);
    if (input().is_closed() && !resets_on_close_) shutdown(socket_.get(), SHUT_WR);
  }
  advance_outputs(poller, false);
}

void Connection::stop(int signal) {
  if (!socket_) return abandon();
  if (signal != 0) reset_on_close();
}

void Connection::reset_on_close() {
  resets_on_close_ = true;
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  if (socket_) setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
}

void Connection::attach_socket(Fd socket) {
  socket_ = std::move(socket);
  const int on = 1;
  setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  if (resets_on_close_) reset_on_close();
  output(Stdio::Out).attach(socket_.get());
}

void Outbound::open(Poller& poller) {
  if (admitted_) {
    Fd socket = network_.take(*admitted_);
    if (!socket && Clock::now() < deadline_) return poller.wake_at(deadline_);
    network_.forget(*admitted_);
    admitted_.reset();
    if (socket) return attach_socket(std::move(socket));
    output(Stdio::Out).cut_off();
    abandon();
  } else if (!request_) {
    request_ = network_.next();
    if (request_) send_reply(network_.describe(*request_));
  }
}

void Outbound::decide(bool is_granted) {
  if (!request_) return;
  network_.apply_decision(*request_, is_granted);
  if (const auto* syn = std::get_if<Syn>(&*request_); syn != nullptr && is_granted) {
    admitted_ = syn->flow();
    deadline_ = Clock::now() + kHandshakeTime;
  } else {
    abandon();
  }
  request_.reset();
}

// The host may have a server's whole answer before the handshake here is complete.
void Outbound::stop(int signal) {
  decide(false);
  if (!admitted_) return Connection::stop(signal);
  if (signal != 0) reset_on_close();
}

std::unique_ptr<Job> start_inbound(wire::Mux& mux, const wire::Dial& message) {
  return std::make_unique<Inbound>(mux, message);
}

}  // namespace cloche::guest
