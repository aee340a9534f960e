// The job that runs a program in a session. The job ends with its main process; the other processes
// keep running, unless the job was halted.
#pragma once

#include "guest/session/step.h"
#include "guest/session/terminal.h"

namespace cloche::guest {

class Command : public Step {
 public:
  Command(wire::Mux& mux, const wire::Spawn& message, Session& session);

  void advance(Poller& poller) override;
  void ended(const WaitResult& result) override;
  void stop(int signal) override;
  void resize(wire::TerminalSize size) override;

 private:
  void halt() override;

  std::shared_ptr<Group> group_;
  std::optional<Terminal> terminal_;
};

}  // namespace cloche::guest
