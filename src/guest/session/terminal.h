// A pseudo-terminal for a command.
#pragma once

#include "guest/exec/process.h"

namespace cloche::guest {

class Terminal {
 public:
  // More than a kernel buffers between a terminal's two ends.
  static constexpr uint64_t kMostBuffered = 256 * kKiB;

  explicit Terminal(wire::TerminalSize size);

  // As `spawn`. This becomes the child's controlling terminal, and the process has no `err`.
  Process spawn(const std::function<int()>& body, const SpawnOptions& options) const;
  void resize(wire::TerminalSize size) const;

 private:
  Fd master_;
  Fd slave_;  // While this is open, reading the master waits, and does not fail.
};

}  // namespace cloche::guest
