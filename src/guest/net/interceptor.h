// Intercepts the code's outgoing TCP connections, in a guest that has no network card.
//
// An interceptor shows the agent each connection's SYN, and holds it until the agent has the host's
// decision. So `connect` waits while the host dials, and succeeds or fails as on a real network.
#pragma once

#include <array>
#include <memory>

#include "base/fd.h"
#include "guest/net/syn.h"

namespace cloche::guest {

class Interceptor {
 public:
  virtual ~Interceptor() = default;

  // When one of these is readable, `read` consumes its packets and returns any SYNs.
  [[nodiscard]] virtual std::array<int, 2> taps() const = 0;
  virtual std::vector<Syn> read(int tap) = 0;
  virtual void admit(const Syn& syn) = 0;
  virtual void refuse(const Syn& syn) = 0;

  [[nodiscard]] virtual int listener() const = 0;
  // Nothing if no admitted connection is waiting.
  virtual std::optional<std::pair<Flow, Fd>> accept() = 0;

  // The sandbox may be saved between these two calls, and the second may come in a clone.
  virtual void prepare_to_save() {}
  virtual void resume() {}
  // As in Network.
  virtual bool take_handshakes() { return false; }
};

// For a VM, where the agent may load BPF programs.
std::unique_ptr<Interceptor> make_bpf_interceptor();

struct NatLayout {
  uint32_t exit;         // The interface to which outgoing packets are routed, and dropped.
  uint32_t tap;          // The interface on which the agent can read those packets.
  const char* listener;  // An IPv4 address of the sandbox's own.
};
// For a sandbox in which the agent may not load BPF programs.
std::unique_ptr<Interceptor> make_nat_interceptor(NatLayout layout);

}  // namespace cloche::guest
