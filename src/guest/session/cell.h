// The job that runs code in a session interpreter.
//
// To halt the cell, the interpreter and the processes that the cell started get SIGINT, as from
// Ctrl-C. Those processes are then killed, and so is the interpreter if it has not stopped the
// code.
#pragma once

#include "guest/session/descendants.h"
#include "guest/session/step.h"

namespace cloche::guest {

class Cell : public Step {
 public:
  Cell(wire::Mux& mux, wire::Cell message, Session& session);

  void advance(Poller& poller) override;

 private:
  void halt() override;
  void submit();
  void attach_outputs();
  void escalate();
  Descendants descendants();
  void finish(wire::Exited exited);
  void release();

  wire::Cell message_;
  // Declared before `interpreter_`, whose initializer may set it.
  wire::Loss loss_ = wire::Loss::None;
  std::shared_ptr<SessionInterpreter> interpreter_;  // Null once the output has been sent.
  bool is_submitted_ = false;
  bool has_live_descendants_ = false;
  CellStart start_;
  int attempts_ = 0;
  Clock::time_point due_;  // The end of the start allowance, or the next `escalate`.
};

}  // namespace cloche::guest
