// A child of the agent that runs as the user, in the home, on three pipes.
#pragma once

#include <sys/resource.h>

#include <functional>
#include <optional>
#include <vector>

#include "base/fd.h"
#include "guest/cage.h"

namespace cloche::guest {

struct Death {
  pid_t pid = 0;
  int status = 0;  // As from wait.
  rusage usage{};
};

struct Process {
  pid_t pid = 0;
  Fd in, out, err;  // Our ends, non-blocking.
};

// Forks, gives up every privilege, and exits with what `body` returns. The child is put in `cage`
// if there is one, and gets `more` as descriptors 3 and up.
Process spawn(const std::function<int()>& body, const Cage* cage = nullptr,
              const std::vector<int>& more = {});

// Reaps any child that has ended, orphans included. It also tells of one that has stopped.
std::optional<Death> reap();

}  // namespace cloche::guest
