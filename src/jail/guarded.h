// A process tree that cannot outlive its owner. plan.h explains how.
#pragma once

#include <memory>

#include "base/process.h"
#include "jail/plan.h"

namespace cloche::jail {

struct Descriptors {
  int output = -1;  // For both stdout and stderr.
  int ready = -1;
  std::vector<int> granted;
};

class Guarded {
 public:
  // `helper` is the open cloche-jail program.
  Guarded(int helper, Plan plan, const Descriptors& fds, std::vector<std::string> env);
  // Kills what is left. A worker thread waits for the clean-up.
  ~Guarded();

  // Becomes readable when the tree has ended and the guard has cleaned up.
  [[nodiscard]] int pidfd() const { return guard_->pidfd(); }
  // While it is on, the guard suspends nothing.
  void keep_awake(bool is_on) const;
  // Starts to kill what is left, and returns at once.
  void release() { lifeline_.close(); }
  // Kills what is left, waits for the clean-up, and returns the program's exit code.
  int stop();

 private:
  Fd lifeline_;
  std::shared_ptr<Child> guard_;
};

}  // namespace cloche::jail
