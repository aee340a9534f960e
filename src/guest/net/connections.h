// The jobs that connect a socket in the guest to the host.
#pragma once

#include <memory>

#include "guest/exec/job.h"
#include "guest/net/network.h"

namespace cloche::guest {

class Connection : public Job {
 public:
  using Job::Job;
  void advance(Poller& poller) override;
  // Data that the host has already sent is still forwarded.
  void stop(int signal) override;

 protected:
  // Called in each iteration of the event loop, until it calls `attach_socket` or `abandon`.
  virtual void open(Poller& poller) = 0;
  void attach_socket(Fd socket);
  void reset_on_close();
  void abandon() { input().close(); }

 private:
  Fd socket_;
  bool resets_on_close_ = false;
};

class Outbound : public Connection {
 public:
  Outbound(wire::Mux& mux, const wire::AwaitEgress& message, Network& network)
      : Connection(mux, message.job), network_(network) {}
  void decide(bool is_granted) override;
  void stop(int signal) override;

 private:
  void open(Poller& poller) override;

  Network& network_;
  std::optional<Network::EgressRequest> request_;  // Set until the host decides.
  std::optional<Flow> admitted_;                   // Set from then until the TCP handshake.
  Clock::time_point deadline_;
};

std::unique_ptr<Job> start_inbound(wire::Mux& mux, const wire::Dial& message);

}  // namespace cloche::guest
