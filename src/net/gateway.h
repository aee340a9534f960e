// One sandbox's network: its connections out, and its exposed ports. The destructor frees those.
#pragma once

#include "base/task_group.h"
#include "net/dialer.h"
#include "net/exposed_ports.h"
#include "net/inspector.h"
#include "wire/link.h"

namespace cloche::net {

class Gateway {
 public:
  // Binds the ports. `most` is the limit on connections, in each direction.
  Gateway(const Access& access, size_t most, const Settings& settings);

  [[nodiscard]] const std::vector<PortMapping>& ports() const { return exposed_.ports(); }
  ExposedPorts& exposed() { return exposed_; }
  // The order that must come before any code. Nothing if the network is off.
  [[nodiscard]] const std::optional<wire::Connect>& opening() const { return opening_; }

  // Ends only by cancellation, or if the guest breaks the protocol. Its connections end with it.
  Task<> serve(wire::Link& link);
  // Waits a while for what the code wrote to its sockets before it ended.
  Task<> drain();
  [[nodiscard]] size_t connections() const { return connections_ + exposed_.clients(); }
  // Those since the last call, each once. `is_complete` is cleared if there were too many.
  std::vector<Denial> take_denials(bool& is_complete);

 private:
  Task<> catch_all(wire::Link& link);
  Task<> go_out(std::unique_ptr<wire::Job> job, wire::Wanted wanted);
  Task<> carry(wire::Job& job, int socket, Inspector* inspector);
  void deny(std::string_view host, uint16_t port, std::string reason);

  size_t most_;
  Policy policy_;
  std::unique_ptr<Dialer> dialer_;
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
