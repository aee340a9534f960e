// Runs one program in a sandbox, trusting the agent with neither the clock nor the host's memory.
#pragma once

#include "engine/request.h"
#include "engine/result.h"
#include "engine/streams.h"
#include "wire/link.h"

namespace cloche {

// The CPU time that a sandbox has used, by the host's count.
using HostCpu = std::function<Duration()>;

// The time in which a sandbox had work to do, and the server gave its CPUs to others.
struct CpuWait {
  Duration total{};
  Condition grown;
};

struct Oversight {
  HostCpu host_cpu;
  CpuWait* cpu_wait = nullptr;  // It counts against no timeout.
  Duration overtime = 2s;       // For the agent to end the code at the deadline.
  Latch* started = nullptr;
  Latch* exited = nullptr;
  bool is_restored = false;  // It began before the host's count, so only the guest's can be used.
};

// These two fill in `result` as they go. False if the guest overran its deadline, and so is of no
// more use.

// Sees a Run, a Cell or a Spawn through.
Task<bool> attend(wire::Job& job, const Request& request, Streams& streams, Result& result,
                  Oversight oversight);
Task<bool> execute(wire::Link& link, const Request& request, Streams& streams, Result& result,
                   Oversight oversight);

std::string code_to_run(const Request& request);

inline uint64_t microseconds(double seconds) { return static_cast<uint64_t>(seconds * 1e6); }

inline std::vector<std::string> environment_of(const Request& request) {
  std::vector<std::string> entries;
  entries.reserve(request.env_vars.size());
  for (const auto& [name, value] : request.env_vars) entries.push_back(cat(name, '=', value));
  return entries;
}

// Gives an order the request's variables and its timeout.
template <class Order>
Order with_limits(Order order, const Request& request) {
  order.env = environment_of(request);
  order.timeout_us = microseconds(request.timeout);
  return order;
}

// Fills in the result's status, exit code, reason and usage.
void conclude(const wire::Exited& exited, const Request& request, Result& result);

}  // namespace cloche
