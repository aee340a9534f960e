// The ports by which the host's programs reach one sandbox. The destructor frees them.
#pragma once

#include <netinet/in.h>

#include "io/stream.h"
#include "io/task_group.h"
#include "net/access.h"
#include "wire/link.h"

namespace cloche::net {

class ExposedPorts {
 public:
  // Relays one TCP connection.
  using Relay = std::function<Task<>(wire::Job& job, Stream& peer)>;

  // Binds the ports. `most` is the limit on connections, and on each port's UDP peers.
  ExposedPorts(const std::vector<PortMapping>& ports, size_t most, Relay relay);

  [[nodiscard]] std::vector<PortMapping> ports() const;
  // Returns the mapping with its external port. Throws PortInUse.
  PortMapping add(PortMapping mapping);
  // Frees the host's ports that lead to this one of the guest's, and resets their connections.
  // False if there is none.
  bool remove(int64_t internal, bool is_udp);
  // A non-blocking connection to any TCP port of the guest's. It is closed at once if nothing
  // listens there. Throws Busy.
  Fd connect(uint16_t internal);
  // As Gateway::serve.
  Task<> serve(wire::Link& link);
  // A client waits for this before the guest is dialled.
  void set_before_dial(std::function<Task<>()> before_dial) {
    before_dial_ = std::move(before_dial);
  }
  [[nodiscard]] size_t clients() const { return incoming_.size() + peers_.size(); }
  // The guest's ports that had a client but never answered.
  [[nodiscard]] std::vector<int64_t> silent_ports() const;

 private:
  class Peer;

  struct Port {
    PortMapping mapping;
    Fd socket;
    // A URL is known before the code listens. Until the port first answers, a client waits so long.
    Duration listen_time;
    bool was_asked = false, has_answered = false;
    std::map<std::pair<uint32_t, uint16_t>, std::weak_ptr<Peer>> peers;
    Latch removed;
  };
  using SharedPort = std::shared_ptr<Port>;

  Task<> listen_on_all(wire::Link& link);
  Task<> accept_all(wire::Link& link, SharedPort port);
  Task<> connect_in(wire::Link& link, SharedPort port, Fd client);
  Task<> relay_tcp(wire::Link& link, Port& port, Stream& peer);
  Task<> receive_all(wire::Link& link, SharedPort port);
  Task<> run_peer(wire::Link& link, SharedPort port, sockaddr_in address,
                  std::shared_ptr<Peer> peer);
  Task<> relay_udp(wire::Link& link, Port& port, sockaddr_in address, Peer& peer);
  Task<std::unique_ptr<wire::Job>> dial_guest(wire::Link& link, Port& port);
  void note_change();

  size_t most_;
  Relay relay_;
  std::function<Task<>()> before_dial_;
  std::vector<SharedPort> ports_;
  std::vector<std::pair<SharedPort, Fd>> requested_;  // By `connect`.
  bool has_changed_ = false;
  Condition changed_;
  TaskGroup incoming_, peers_;
};

}  // namespace cloche::net
