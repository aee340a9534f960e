// The jobs that join a socket in the guest to the host.
#pragma once

#include <memory>

#include "guest/job.h"
#include "guest/net/network.h"

namespace cloche::guest {

class Connection : public Job {
 public:
  using Job::Job;
  void advance(Poller& poller) override;
  // What the host has sent is still passed on.
  void stop(int signal) override;

 protected:
  // Called at each turn, until it calls one of the next two.
  virtual void open(Poller& poller) = 0;
  void join(Fd socket);
  void reset_at_the_end();
  void give_up() { inlet().close(); }

 private:
  Fd socket_;
  bool resets_ = false;
};

class Outbound : public Connection {
 public:
  Outbound(wire::Mux& mux, const wire::Catch& order, Network& network)
      : Connection(mux, order.job), network_(network) {}
  void judge(bool is_granted) override;
  void stop(int signal) override;

 private:
  void open(Poller& poller) override;

  Network& network_;
  std::optional<Network::Wish> wish_;  // Until the verdict.
  std::optional<Flow> admitted_;       // From then until the handshake.
  Clock::time_point deadline_;
};

std::unique_ptr<Job> start_inbound(wire::Mux& mux, const wire::Dial& order);

}  // namespace cloche::guest
