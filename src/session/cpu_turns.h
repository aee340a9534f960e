// Gets CPUs from the scheduler for a session's cells, commands and checkpoints. Between them, a
// session holds none.
#pragma once

#include "scheduler/dispatcher.h"

namespace cloche {

// A step that begins while another's turn lasts shares that turn, since both run in one sandbox.
// Only the first step shares its turn, or overlapping steps could hold the CPUs for ever.
class CpuTurns {
  using SharedTicket = std::shared_ptr<Admission::Ticket>;

 public:
  // The CPUs are given back when the last step that shares them drops this.
  using Turn = std::shared_ptr<SharedTicket>;

  CpuTurns(Dispatcher& dispatcher, const Tenant& owner, const SandboxSpec& spec)
      : dispatcher_(dispatcher), owner_(owner), spec_(spec) {}

  // `memory_mb` is what the step may need beyond what the session holds.
  Task<Turn> take(const ExecSpec& exec, int64_t memory_mb) {
    if (const Turn first = first_.lock()) {
      dispatcher_.admission().charge(owner_);
      co_return std::make_shared<SharedTicket>(*first);
    }
    auto ticket = co_await dispatcher_.take_turn(spec_, exec, owner_, memory_mb);
    const Turn turn = std::make_shared<SharedTicket>(std::move(ticket));
    first_ = turn;
    ticket_ = *turn;
    co_return turn;
  }

  // Null between turns.
  [[nodiscard]] Admission::Ticket* ticket() const { return ticket_.lock().get(); }

 private:
  Dispatcher& dispatcher_;
  const Tenant& owner_;
  const SandboxSpec& spec_;
  Turn::weak_type first_;  // Held by the step that queued for the latest turn.
  SharedTicket::weak_type ticket_;
};

}  // namespace cloche
