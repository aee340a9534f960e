#include "guest/limits/resource_controller.h"

#include <csignal>

namespace cloche::guest {

std::set<pid_t> signal_until_none_is_new(int signal,
                                         const std::function<std::vector<pid_t>()>& list) {
  std::set<pid_t> signalled;
  for (int pass = 0; pass < kMostPasses; ++pass) {
    const size_t before = signalled.size();
    for (const pid_t pid : list()) {
      if (signalled.insert(pid).second) kill(pid, signal);
    }
    if (signalled.size() == before) break;
  }
  return signalled;
}

void ResourceController::set_limit(pid_t pid, __rlimit_resource resource, rlim_t value) {
  const rlimit limit{value, value};
  // A process that has just died needs no limits.
  if (prlimit(pid, resource, &limit, nullptr) < 0 && errno != ESRCH)
    fail_system(errno, "limit a process");
}

// A kernel lays a stack out as it starts a program, so the agent sets its own limit for its
// children to inherit. As on any machine, the children may raise it.
void ResourceController::set_limits(const wire::Limits& limits) {
  if (limits.stack_mb != limits_.stack_mb) {
    rlimit stack{};
    getrlimit(RLIMIT_STACK, &stack);
    stack.rlim_cur = limits.stack_mb * kMiB;
    check(setrlimit(RLIMIT_STACK, &stack), "set stack_mb");
    // For Python's runner, which would have to load a module to ask the kernel.
    if (limits.stack_mb > wire::kDefaultStackMb)
      write_file("/run/cloche/stack_mb", cat(limits.stack_mb));
  }
  apply(std::exchange(limits_, limits));
}

void ResourceController::restrict(pid_t pid) const {
  if (limits_.open_files != 0) set_limit(pid, RLIMIT_NOFILE, limits_.open_files);
  if (limits_.file_mb != 0) set_limit(pid, RLIMIT_FSIZE, limits_.file_mb * kMiB);
}

void ResourceController::unthrottle() {
  wire::Limits unthrottled = limits_;
  unthrottled.millicpus = unthrottled.disk_read_mb_s = unthrottled.disk_write_mb_s = 0;
  set_limits(unthrottled);
}

void ResourceController::kill_all() {
  all().kill();
  unthrottle();
}

}  // namespace cloche::guest
