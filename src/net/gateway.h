// One sandbox's network: its connections out, and its exposed ports. The destructor frees those.
#pragma once

#include <netinet/in.h>

#include <map>

#include "base/task_group.h"
#include "net/access.h"
#include "net/dialer.h"
#include "net/inspector.h"
#include "wire/link.h"

namespace cloche::net {

class Gateway {
 public:
  // Binds the ports. `most` is the limit on connections, in each direction.
  Gateway(const Access& access, size_t most, const Settings& settings);

  [[nodiscard]] const std::vector<PortMapping>& ports() const { return ports_; }
  // The order that must come before any code. Nothing if the network is off.
  [[nodiscard]] const std::optional<wire::Connect>& opening() const { return opening_; }

  // Ends only by cancellation, or if the guest breaks the protocol. Its connections end with it.
  Task<> serve(wire::Link& link);
  // A client of an exposed port waits for this before the guest is dialled.
  void set_doorbell(std::function<Task<>()> doorbell) { doorbell_ = std::move(doorbell); }
  // Waits a while for what the code wrote to its sockets before it ended.
  Task<> drain();
  // The internal ports that had a client, and never an answer for one.
  [[nodiscard]] std::vector<int64_t> silent_ports() const;
  // Those since the last call, each once. `is_complete` is cleared if there were too many.
  std::vector<Denial> take_denials(bool& is_complete);

 private:
  class Peer;

  Task<> catch_all(wire::Link& link);
  Task<> go_out(std::unique_ptr<wire::Job> job, wire::Wanted wanted);
  Task<> accept_all(wire::Link& link, size_t index);
  Task<> come_in(wire::Link& link, size_t index, Fd client);
  Task<> receive_all(wire::Link& link, size_t index);
  Task<> host_peer(wire::Link& link, size_t index, sockaddr_in address, std::shared_ptr<Peer> peer);
  Task<> converse(wire::Link& link, size_t index, sockaddr_in address, Peer& peer);
  Task<std::unique_ptr<wire::Job>> dial_guest(wire::Link& link, size_t index);
  Task<> carry(wire::Job& job, int socket, Inspector* inspector);
  void deny(std::string_view host, uint16_t port, std::string reason);

  size_t most_;
  std::function<Task<>()> doorbell_;
  Policy policy_;
  std::unique_ptr<Dialer> dialer_;
  std::optional<wire::Connect> opening_;
  std::vector<PortMapping> ports_;
  std::vector<Fd> sockets_;
  std::vector<bool> was_asked_, has_answered_;
  std::vector<Denial> denials_;
  bool has_more_denials_ = false;
  size_t connections_ = 0;  // Outgoing ones.
  size_t sending_ = 0;
  Condition changed_;
  TaskGroup outgoing_, incoming_, peers_;
};

}  // namespace cloche::net
