// The agent's part in `sudo`: it starts a process as root for each connection.
#pragma once

#include <list>

#include "guest/limits/resource_controller.h"

namespace cloche::guest::sudo {

class Listener {
 public:
  // Also puts the program in the system.
  explicit Listener(const ResourceController& controller);

  void advance(Poller& poller);

 private:
  void start_server(const Fd& caller) const;

  const ResourceController& controller_;
  Fd socket_;
  std::list<Fd> callers_;  // Those that have not yet sent their first byte.
};

}  // namespace cloche::guest::sudo
