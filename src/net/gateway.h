// One sandbox's network: its outgoing connections, and exposed ports that the destructor frees.
#pragma once

#include "http/certificate_authority.h"
#include "io/task_group.h"
#include "net/egress.h"
#include "net/exposed_ports.h"
#include "net/inspector.h"
#include "wire/link.h"

namespace cloche::net {

class Gateway {
 public:
  // Binds the ports. `most` is the limit on connections, in each direction. `settings` must outlive
  // the gateway.
  Gateway(const Access& access, size_t most, const Settings& settings, ProxySettings proxy);

  // Replaces the policy, and resets the connections that it forbids. The guest must then be sent
  // `opening`. If this throws, nothing has changed.
  void set_outgoing(const Outgoing& outgoing, ProxySettings proxy);
  [[nodiscard]] ProxySettings proxy_settings() const {
    return egress_ ? egress_->proxy() : ProxySettings();
  }
  [[nodiscard]] const GuestNetwork& guest() const { return guest_; }
  // The message that the guest must get before any code runs. Nothing if its network is not on.
  [[nodiscard]] const std::optional<wire::Connect>& opening() const { return opening_; }

  [[nodiscard]] std::vector<PortMapping> ports() const { return exposed_.ports(); }
  ExposedPorts& exposed() { return exposed_; }

  // Ends only by cancellation, or if the guest breaks the protocol. Its connections end with it.
  Task<> serve(wire::Link& link);
  // Waits a while for what the code wrote to its sockets before it ended.
  Task<> drain();
  [[nodiscard]] size_t connections() const { return connections_ + exposed_.clients(); }
  // The distinct denials since the last call. `is_complete` is cleared if there were too many.
  std::vector<Denial> take_denials(bool& is_complete);

 private:
  // An outgoing connection, under the policy that it began with.
  struct Connection {
    wire::Job& job;
    std::string host;
    uint16_t port;
    std::shared_ptr<Egress> egress;
    std::vector<std::string> names = {host};  // With those that the inspector has passed.
  };

  Task<> await_all_egress(wire::Link& link);
  Task<> connect_out(std::unique_ptr<wire::Job> job, wire::EgressRequest request);
  Task<> relay_out(Connection& connection);
  Task<> proxy_out(Connection& connection, Site site);
  Task<> reset_once_forbidden(const Connection& connection);
  [[nodiscard]] bool still_allows(const Connection& connection) const;
  Task<> relay_tcp(wire::Job& job, Stream& peer, Inspector* inspector);
  // Counts a connection for `drain`, until the function that it returns is first called.
  std::function<void()> begin_sending();
  void deny(std::string_view host, uint16_t port, std::string reason);

  size_t most_;
  const Settings& settings_;
  GuestNetwork guest_;
  std::unique_ptr<http::CertificateAuthority> authority_;
  std::shared_ptr<Egress> egress_;  // Null until the guest's network is on.
  Condition policy_changed_;
  std::optional<wire::Connect> opening_;
  std::vector<Denial> denials_;
  bool has_more_denials_ = false;
  size_t connections_ = 0;  // Outgoing ones.
  size_t sending_ = 0;
  Condition changed_;
  TaskGroup outgoing_;
  ExposedPorts exposed_;
};

}  // namespace cloche::net
