#include "guest/session/cell.h"

#include <csignal>

namespace cloche::guest {
namespace {

// An interrupt is repeated, since one can come too early, or be swallowed by a finalizer.
constexpr Duration kInterruptInterval = 400ms;
constexpr int kAttemptsForDescendants = 2;
constexpr int kAttemptsForCode = 4;
constexpr int kAttemptsForReport = 40;  // Under emulation, a first traceback takes seconds.
static_assert((kAttemptsForReport + 4 * kAttemptsForCode) * kInterruptInterval <
              wire::kCellGraceSeconds * 1s);

}  // namespace

Cell::Cell(wire::Mux& mux, wire::Cell message, Session& session)
    : Step(mux, message, session),
      message_(std::move(message)),
      interpreter_(message_.number == 0 ? session.find({message_.language, message_.context})
                                        : session.obtain(message_, loss_)),
      due_(Clock::now() + wire::kStartAllowanceSeconds * 1s) {
  if (!interpreter_) {
    complete({});
    return;
  }
  const auto& late = interpreter_->late_env;
  message_.env.insert(message_.env.begin(), late.begin(), late.end());
}

void Cell::advance(Poller& poller) {
  if (!is_complete()) {
    interpreter_->is_busy = message_.number != 0;
    if (!is_submitted_ && interpreter_->is_ready() && !interpreter_->wait_result()) submit();
    if (const auto code = interpreter_->exit_code(); code && is_submitted_) {
      finish({.code = *code});
    } else if (const auto& result = interpreter_->wait_result()) {
      // A query for the variables (cell 0) leaves the loss for the next real cell to report.
      loss_ = wire::Loss::DuringCell;
      if (message_.number != 0) session().forget(*interpreter_);
      finish(to_exited(*result));
    }
  }
  if (!is_complete()) enforce_limits(poller);
  if (!is_complete() && (is_halted() || !is_submitted_)) {
    if (Clock::now() >= due_) escalate();
    poller.wake_at(due_);
  }
  if (!is_complete()) {
    interpreter_->send_pending(poller);
    poller.watch(interpreter_->status_fd(), POLLIN, [this] { interpreter_->read_status(); });
  }
  input().close();
  advance_outputs(poller, !is_complete());
  if (interpreter_ && is_over()) release();
}

void Cell::submit() {
  is_submitted_ = true;
  attach_outputs();
  start_ = CellStart::now(session().controller().last_pid());
  start_clock(interpreter_->group());
  interpreter_->submit(message_);
  message_.code = message_.input = {};
}

void Cell::attach_outputs() {
  if (message_.number == 0) return;
  for (const auto stdio : {wire::Stdio::Out, wire::Stdio::Err})
    output(stdio).attach(interpreter_->output(stdio));
}

void Cell::halt() {
  if (!is_submitted_) return complete({}, loss_);
  // A query for the variables must not disturb what an earlier cell left running.
  if (message_.number == 0 && interpreter_->withdraw()) return complete({});
  descendants().signal(SIGINT);
  due_ = Clock::now();
}

void Cell::escalate() {
  const bool has_stopped = interpreter_->has_stopped();
  if (!is_submitted_ || attempts_ >= (has_stopped ? kAttemptsForReport : kAttemptsForCode)) {
    kill(interpreter_->pid(), SIGKILL);
  } else if (!has_stopped) {
    kill(interpreter_->pid(), SIGINT);
  }
  // Once the code has stopped, the interpreter's own children may be making its report.
  if (++attempts_ > kAttemptsForDescendants) descendants().signal(SIGKILL, has_stopped);
  // With a fraction of a CPU, the same work takes longer.
  const uint32_t millicpus = session().controller().limits().millicpus;
  const bool is_slowed = millicpus != 0 && millicpus < 1000 && attempts_ <= kAttemptsForCode;
  due_ = Clock::now() + kInterruptInterval * (is_slowed ? std::min(1000 / millicpus, 4U) : 1);
}

Descendants Cell::descendants() { return {*interpreter_, session().controller(), start_}; }

void Cell::finish(wire::Exited exited) {
  if (is_submitted_) {
    // A second pass catches what was being forked during the first.
    for (int pass = 0; pass < 2 && is_halted(); ++pass) descendants().signal(SIGKILL);
    has_live_descendants_ = descendants().exist();
  }
  attach_outputs();
  output(wire::Stdio::Notes).attach(interpreter_->output(wire::Stdio::Notes));
  exited.memory_peak_kb = interpreter_->memory_kb();
  complete(exited, loss_);
}

void Cell::release() {
  interpreter_->reset_after_cell(has_live_descendants_ && !interpreter_->wait_result());
  interpreter_.reset();
}

}  // namespace cloche::guest
