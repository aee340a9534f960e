// The guest's PID 1.
#include <cstdio>

#include "guest/agent.h"
#include "guest/boot.h"
#include "guest/habitat.h"

int main() {
  try {
    cloche::guest::is_vm() ? cloche::guest::boot() : cloche::guest::move_in();
    cloche::guest::Agent().serve();
  } catch (const std::exception& error) {
    dprintf(2, "agent: %s\n", error.what());
  }
  return 1;  // It ends the sandbox: in a VM, by a panic.
}
