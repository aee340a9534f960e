// Catches the code's outgoing TCP connections, in a guest that has no network card.
//
// A trap shows the agent each connection's SYN, and holds it until the agent has the host's
// verdict. So `connect` waits while the host dials, and succeeds or fails as on a real network.
#pragma once

#include <array>
#include <memory>

#include "base/fd.h"
#include "guest/net/syn.h"

namespace cloche::guest {

class Trap {
 public:
  virtual ~Trap() = default;

  // When one of these is readable, `read` takes what it has and returns any SYNs.
  [[nodiscard]] virtual std::array<int, 2> taps() const = 0;
  virtual std::vector<Syn> read(int tap) = 0;
  virtual void admit(const Syn& syn) = 0;
  virtual void refuse(const Syn& syn) = 0;

  [[nodiscard]] virtual int listener() const = 0;
  // Nothing if no admitted connection is waiting.
  virtual std::optional<std::pair<Flow, Fd>> accept() = 0;

  // The sandbox may be saved between these two calls, and the second may come in a copy.
  virtual void prepare_to_save() {}
  virtual void resume() {}
};

// For a VM, where the agent may load BPF programs.
std::unique_ptr<Trap> make_bpf_trap();

struct NatLayout {
  uint32_t exit;         // The interface to which outgoing packets are routed, and lost.
  uint32_t tap;          // The one on which they can be seen.
  const char* listener;  // An IPv4 address of the sandbox's own.
};
// For a sandbox in which it may not.
std::unique_ptr<Trap> make_nat_trap(NatLayout layout);

}  // namespace cloche::guest
