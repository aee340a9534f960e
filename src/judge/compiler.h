// Compiles code in a sandbox of its own, so that the program's limits do not bind the compiler.
#pragma once

#include "api/result.h"
#include "api/specs.h"
#include "api/streams.h"

namespace cloche {

inline constexpr int kCommandNotFound = 127;

// Runs in a fresh sandbox, as Engine::run does. It throws if the run is cancelled.
using RunInSandbox = std::function<Task<Result>(const RunSpec&, Streams&)>;

struct Compiled {
  Result result;
  std::optional<std::string> program;  // Nothing if the code is at fault.

  // What the compiler said, and what limit it met.
  [[nodiscard]] std::string messages() const;
  // Turns the run of that code into one of the program.
  void give_to(RunSpec& run) const;
};

// Throws HostFailure if the run may have failed through no fault of its code.
void check_host(const Result& result);

// Throws InvalidRequest if the image has no such compiler.
Task<Compiled> compile(const RunSpec& run, double timeout, const Ceilings& ceilings,
                       const RunInSandbox& run_in_sandbox);

}  // namespace cloche
