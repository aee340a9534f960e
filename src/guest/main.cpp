// The guest's PID 1.
#include <cstdio>

#include "guest/agent.h"
#include "guest/platform/platform.h"

int main() {
  try {
    cloche::guest::platform().set_up();
    cloche::guest::Agent().serve();
  } catch (const std::exception& error) {
    dprintf(2, "agent: %s\n", error.what());
  }
  return 1;  // It ends the sandbox: in a VM, by a panic.
}
