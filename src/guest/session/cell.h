// The job that runs code in a resident interpreter.
//
// To halt it, the interpreter and the processes that the cell started get SIGINT, as from Ctrl-C.
// Those processes are then killed, and so is the interpreter if it has not stopped the code.
#pragma once

#include "guest/session/step.h"

namespace cloche::guest {

class Cell : public Step {
 public:
  Cell(wire::Mux& mux, wire::Cell order, Session& session);

  void advance(Poller& poller) override;

 private:
  void halt() override;
  void submit();
  void attach_outputs();
  void press();
  void signal_offspring(int signal);
  void finish(wire::Exited exited);
  void release();

  wire::Cell order_;
  wire::Loss loss_ = wire::Loss::None;  // Before the next, whose initializer may set it.
  std::shared_ptr<Resident> resident_;  // Null once the output has been passed on.
  bool is_submitted_ = false;
  bool has_survivors_ = false;
  pid_t mark_ = 0;
  int presses_ = 0;
  Clock::time_point due_;  // The end of the start allowance, or the next press.
};

}  // namespace cloche::guest
