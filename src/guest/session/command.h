// The job that runs a program in a session. It ends with its main process; other processes live on,
// unless it was halted.
#pragma once

#include "guest/session/step.h"

namespace cloche::guest {

class Command : public Step {
 public:
  Command(wire::Mux& mux, const wire::Spawn& order, Session& session);

  void advance(Poller& poller) override;
  void ended(const Death& death) override;
  void stop(int signal) override;

 private:
  void halt() override;

  std::shared_ptr<Group> group_;
};

}  // namespace cloche::guest
