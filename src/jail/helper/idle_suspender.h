// Keeps an idle gVisor from using CPU.
//
// In some releases its kernel wakes 2,500 times a second, which costs about 7% of a core for
// each sandbox. So once the code has been idle for a while, the guard keeps that kernel stopped.
// Input on the channel wakes it at once. The guard cannot know of the code's timers, so it also
// lets the kernel run for a moment now and then. A run, a cell or a command is never idle, since
// the agent samples it.
#pragma once

#include <sys/types.h>

#include <vector>

#include "base/clock.h"

namespace cloche::jail {

class IdleSuspender {
 public:
  // Begins watching `daemons`: gVisor's own processes, whose descendants run the code.
  void start(std::vector<pid_t> daemons);

  // Does what is due, and returns when it must be called again.
  Clock::time_point advance();
  // The guard needs to watch the channel only while this is true.
  [[nodiscard]] bool is_suspended() const { return state_ == State::Suspended; }
  void wake();
  void set_allowed(bool is_allowed);

 private:
  enum class State : uint8_t { Awake, Suspended, Probing };

  void signal(int number) const;
  void suspend();
  [[nodiscard]] bool has_been_idle();

  std::vector<pid_t> daemons_, workers_;
  State state_ = State::Awake;
  bool is_allowed_ = true;
  Duration daemons_cpu_{}, workers_cpu_{};
  Clock::time_point idle_since_, due_ = Clock::time_point::max();
};

}  // namespace cloche::jail
