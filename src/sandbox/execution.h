// Runs one program in a sandbox. The agent is trusted with neither the clock nor the host's memory.
#pragma once

#include "api/result.h"
#include "api/specs.h"
#include "api/streams.h"
#include "wire/link.h"

namespace cloche {

// The time in which a sandbox had work to do, and the server gave its CPUs to others.
struct CpuWait {
  Duration total{};
  Condition grown;
};

// What the host needs to hold a job to its limits.
struct Supervision {
  int64_t memory_mb = 0;               // For messages.
  std::function<Duration()> host_cpu;  // What the whole sandbox has used since the job began.
  CpuWait* cpu_wait = nullptr;         // Time spent waiting for a CPU extends the timeout.
  Duration overtime = 2s;              // For the agent to end the code at the deadline.
  Latch* started = nullptr;
  Latch* exited = nullptr;
  bool is_restored = false;  // The job began before the host's count, so only the guest's is used.
};

// These two fill in `result` as they go. False if the guest overran its deadline, and so is of no
// more use.

// Follows a Run, a Cell or a Spawn to its end.
Task<bool> supervise(wire::Job& job, const ExecSpec& exec, Streams& streams, Result& result,
                     Supervision supervision);
Task<bool> execute(wire::Link& link, Language language, const ExecSpec& exec, Streams& streams,
                   Result& result, Supervision supervision);

std::string code_to_run(Language language, const ExecSpec& exec);
// As NAME=VALUE.
std::vector<std::string> environment_of(const ExecSpec& exec);

// Gives a job's message the variables and the timeout.
template <class Message>
Message with_limits(Message message, const ExecSpec& exec) {
  message.env = environment_of(exec);
  message.timeout_us = static_cast<uint64_t>(exec.timeout * 1e6);
  return message;
}

// Fills in the result's status, exit code, reason and usage.
void record_exit(const wire::Exited& exited, const ExecSpec& exec, int64_t memory_mb,
                 Result& result);

}  // namespace cloche
