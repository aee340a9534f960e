#include <sys/signalfd.h>

#include <csignal>

#include "cli/commands.h"

namespace cloche::cli {
namespace {

Task<> await_interrupt(int signals, Latch& stop, Duration grace) {
  co_await until_ready(signals, POLLIN);
  stop.set();
  co_await sleep_for(grace);
}

}  // namespace

int run_interruptibly(Task<int> task, Latch& stop, Duration grace) {
  sigset_t interrupt;
  sigemptyset(&interrupt);
  sigaddset(&interrupt, SIGINT);
  sigprocmask(SIG_BLOCK, &interrupt, nullptr);
  const Fd signals(check(signalfd(-1, &interrupt, SFD_CLOEXEC), "watch for Ctrl-C"));
  int exit_code = 0;
  run_to_end(
      either(assign(exit_code, std::move(task)), await_interrupt(signals.get(), stop, grace)));
  return stop.is_set() ? kExitInterrupted : exit_code;
}

}  // namespace cloche::cli
