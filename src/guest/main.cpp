// The guest's PID 1. As any other process, it is `sudo`.
#include <unistd.h>

#include <cstdio>

#include "guest/agent.h"
#include "guest/platform/platform.h"
#include "guest/sudo/request.h"

int main(int argc, char** argv) {
  if (getpid() != 1) return cloche::guest::sudo::run_client({argv, argv + argc});
  try {
    cloche::guest::platform().set_up();
    cloche::guest::Agent().serve();
  } catch (const std::exception& error) {
    dprintf(2, "agent: %s\n", error.what());
  }
  return 1;  // This ends the sandbox: in a VM, by a kernel panic.
}
