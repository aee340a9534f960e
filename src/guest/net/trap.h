// Catches the code's outgoing TCP connections, in a guest that has no network card.
//
// Every address is routed to loopback, and a BPF program gives all that is not for 127.0.0.0/8 or
// ::1 to one listener. That listener ignores a SYN until the agent sends it again with a mark. So
// `connect` waits while the host dials, and succeeds or fails as it would on a real network.
#pragma once

#include <array>

#include "base/fd.h"
#include "guest/net/syn.h"

namespace cloche::guest {

class Trap {
 public:
  Trap();

  // Each gives one SYN to a read.
  [[nodiscard]] std::array<int, 2> taps() const { return {taps_[0].get(), taps_[1].get()}; }
  void admit(const Syn& syn) const { inject(syn.repetition()); }
  void refuse(const Syn& syn) const { inject(syn.refusal()); }

  [[nodiscard]] int listener() const { return listener_.get(); }
  // Nothing if no admitted connection is waiting.
  [[nodiscard]] std::optional<std::pair<Flow, Fd>> accept() const;

 private:
  void inject(std::string_view packet) const;

  std::array<Fd, 2> taps_, injectors_;  // For IPv4, and for IPv6.
  Fd listener_, steering_;
};

}  // namespace cloche::guest
