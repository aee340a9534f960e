// Sets up the process of a command.
#pragma once

#include <sys/resource.h>
#include <sys/signalfd.h>

#include <csignal>

#include "base/error.h"
#include "base/fd.h"

namespace cloche::cli {

// From now on, these signals are only read from the descriptor. Worker threads block them too.
inline Fd watch_signals(std::initializer_list<int> numbers) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : numbers) sigaddset(&signals, number);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  return Fd(check(signalfd(-1, &signals, SFD_CLOEXEC), "watch for signals"));
}

// Raises the limit on open files as near to `wanted` as it may, and returns the limit.
inline rlim_t allow_open_files(rlim_t wanted) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = std::max(files.rlim_cur, std::min(files.rlim_max, wanted));
  setrlimit(RLIMIT_NOFILE, &files);
  return files.rlim_cur;
}

}  // namespace cloche::cli
