// The guest's PID 1.
#include <cstdio>

#include "guest/agent.h"
#include "guest/boot.h"

int main() {
  try {
    cloche::guest::boot();
    cloche::guest::Agent(cloche::guest::open_channel()).serve();
  } catch (const std::exception& error) {
    dprintf(2, "agent: %s\n", error.what());
  }
  return 1;  // The kernel panics, and the VMM exits.
}
