// The ports by which the host's programs reach one sandbox. The destructor frees them.
#pragma once

#include <netinet/in.h>

#include "base/task_group.h"
#include "net/access.h"
#include "wire/link.h"

namespace cloche::net {

class ExposedPorts {
 public:
  // Relays one TCP connection.
  using Carry = std::function<Task<>(wire::Job& job, int socket)>;

  // Binds the ports. `most` is the limit on connections, and on each port's UDP peers.
  ExposedPorts(std::vector<PortMapping> ports, size_t most, Carry carry);

  [[nodiscard]] const std::vector<PortMapping>& ports() const { return ports_; }
  // As Gateway::serve.
  Task<> serve(wire::Link& link);
  // A client waits for this before the guest is dialled.
  void set_doorbell(std::function<Task<>()> doorbell) { doorbell_ = std::move(doorbell); }
  [[nodiscard]] size_t clients() const { return incoming_.size() + peers_.size(); }
  // The internal ports that had a client, and never an answer for one.
  [[nodiscard]] std::vector<int64_t> silent_ports() const;

 private:
  class Peer;

  Task<> accept_all(wire::Link& link, size_t index);
  Task<> come_in(wire::Link& link, size_t index, Fd client);
  Task<> receive_all(wire::Link& link, size_t index);
  Task<> host_peer(wire::Link& link, size_t index, sockaddr_in address, std::shared_ptr<Peer> peer);
  Task<> converse(wire::Link& link, size_t index, sockaddr_in address, Peer& peer);
  Task<std::unique_ptr<wire::Job>> dial_guest(wire::Link& link, size_t index);

  size_t most_;
  Carry carry_;
  std::function<Task<>()> doorbell_;
  std::vector<PortMapping> ports_;
  std::vector<Fd> sockets_;
  std::vector<bool> was_asked_, has_answered_;
  TaskGroup incoming_, peers_;
};

}  // namespace cloche::net
