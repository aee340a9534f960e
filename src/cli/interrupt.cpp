#include <unistd.h>

#include <csignal>

#include "cli/commands.h"

namespace cloche::cli {
namespace {

constexpr unsigned kSecondsToStop = 5;

int interrupt_pipe = -1;  // Global, because a signal handler takes no context.

// The loop may be stuck in a write that nobody reads. The guards clean up after an abrupt exit.
void on_interrupt(int /*signal*/) {
  const int error = errno;
  alarm(kSecondsToStop);
  [[maybe_unused]] const ssize_t written = write(interrupt_pipe, "!", 1);
  errno = error;
}

Task<> await_interrupt(int pipe, Latch& stop, Duration grace) {
  co_await until_ready(pipe, POLLIN);
  stop.set();
  co_await sleep_for(grace);
}

}  // namespace

int run_interruptibly(Task<int> task, Latch& stop, Duration grace) {
  static const Pipe pipe = make_pipe();
  interrupt_pipe = pipe.write.get();
  (void)signal(SIGALRM, [](int /*signal*/) { _exit(kExitInterrupted); });
  (void)signal(SIGINT, on_interrupt);
  int exit_code = 0;
  run_to_end(
      either(assign(exit_code, std::move(task)), await_interrupt(pipe.read.get(), stop, grace)));
  return stop.is_set() ? kExitInterrupted : exit_code;
}

}  // namespace cloche::cli
