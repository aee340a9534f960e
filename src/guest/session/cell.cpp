#include "guest/session/cell.h"

#include <csignal>

#include "guest/session/offspring.h"

namespace cloche::guest {
namespace {

// An interrupt is repeated, since one can come too early, or be swallowed by a finalizer.
constexpr Duration kPressInterval = 400ms;
constexpr int kPressesForOffspring = 2;
constexpr int kPressesForCode = 4;
constexpr int kPressesForReport = 40;  // Under emulation, a first traceback takes seconds.
static_assert((kPressesForReport + 4 * kPressesForCode) * kPressInterval <
              wire::kCellOvertimeSeconds * 1s);

}  // namespace

Cell::Cell(wire::Mux& mux, wire::Cell order, Session& session)
    : Step(mux, order, session),
      order_(std::move(order)),
      resident_(order_.number == 0 ? session.find(order_.language)
                                   : session.obtain(order_.language, loss_)),
      due_(Clock::now() + wire::kStartAllowanceSeconds * 1s) {
  if (!resident_) conclude({});
}

void Cell::advance(Poller& poller) {
  if (!is_concluded()) {
    resident_->is_busy = order_.number != 0;
    if (!is_submitted_ && resident_->is_ready() && !resident_->death()) submit();
    if (const auto code = resident_->exit_code(); code && is_submitted_) {
      finish({.code = *code});
    } else if (const auto& death = resident_->death()) {
      // A question about the variables leaves the loss for the next cell to tell of.
      loss_ = wire::Loss::DuringCell;
      if (order_.number != 0) session().forget(*resident_);
      finish(exit_of(*death));
    }
  }
  if (!is_concluded()) keep_time(poller);
  if (!is_concluded() && (is_halted() || !is_submitted_)) {
    if (Clock::now() >= due_) press();
    poller.wake_at(due_);
  }
  if (!is_concluded()) {
    resident_->feed(poller);
    poller.watch(resident_->up(), POLLIN, [this] { resident_->listen(); });
  }
  inlet().close();
  advance_outlets(poller, !is_concluded());
  if (resident_ && is_over()) release();
}

void Cell::submit() {
  is_submitted_ = true;
  attach_outputs();
  mark_ = session().cage().last_pid();
  start_clock(resident_->group());
  resident_->submit(order_);
  order_.code = order_.input = {};
}

void Cell::attach_outputs() {
  if (order_.number == 0) return;
  for (const auto stdio : {wire::Stdio::Out, wire::Stdio::Err})
    outlet(stdio).attach(resident_->output(stdio));
}

void Cell::halt() {
  if (!is_submitted_) return conclude({}, loss_);
  // A question about the variables is no reason to disturb what an earlier cell left running.
  if (order_.number == 0 && resident_->withdraw()) return conclude({});
  signal_offspring(SIGINT);
  due_ = Clock::now();
}

void Cell::press() {
  const bool has_stopped = resident_->has_stopped();
  if (!is_submitted_ || presses_ >= (has_stopped ? kPressesForReport : kPressesForCode)) {
    kill(resident_->pid(), SIGKILL);
  } else if (!has_stopped) {
    kill(resident_->pid(), SIGINT);
  }
  if (++presses_ > kPressesForOffspring && !has_stopped) signal_offspring(SIGKILL);
  // With a fraction of a CPU, the same work takes longer.
  const uint32_t millicpus = session().cage().limits().millicpus;
  const bool is_slowed = millicpus != 0 && millicpus < 1000 && presses_ <= kPressesForCode;
  due_ = Clock::now() + kPressInterval * (is_slowed ? std::min(1000 / millicpus, 4U) : 1);
}

// What ignores an interrupt, as a shell's background job does, has no reason to wait for its end.
void Cell::signal_offspring(int signal) {
  for (const auto [pid, heeds_interrupts] :
       offspring_of(*resident_, mark_, session().cage().last_pid())) {
    kill(pid, heeds_interrupts ? signal : SIGKILL);
  }
}

void Cell::finish(wire::Exited exited) {
  if (is_submitted_) {
    // A second pass catches what was being forked during the first.
    for (int pass = 0; pass < 2 && is_halted(); ++pass) signal_offspring(SIGKILL);
    has_survivors_ = !offspring_of(*resident_, mark_, session().cage().last_pid()).empty();
  }
  attach_outputs();
  outlet(wire::Stdio::Notes).attach(resident_->output(wire::Stdio::Notes));
  exited.memory_peak_kb = resident_->memory_kb();
  conclude(exited, loss_);
}

void Cell::release() {
  resident_->tidy(has_survivors_ && !resident_->death());
  resident_.reset();
}

}  // namespace cloche::guest
