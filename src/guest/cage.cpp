#include "guest/cage.h"

namespace cloche::guest {

void Cage::set_limit(pid_t pid, __rlimit_resource resource, rlim_t value) {
  const rlimit limit{value, value};
  // A process that has just died needs no limits.
  if (prlimit(pid, resource, &limit, nullptr) < 0 && errno != ESRCH)
    fail_system(errno, "limit a process");
}

void Cage::restrict(pid_t pid) const {
  if (limits_.open_files != 0) set_limit(pid, RLIMIT_NOFILE, limits_.open_files);
  if (limits_.file_mb != 0) set_limit(pid, RLIMIT_FSIZE, limits_.file_mb * kMiB);
}

void Cage::unthrottle() {
  wire::Limits free = limits_;
  free.millicpus = free.disk_read_mb_s = free.disk_write_mb_s = 0;
  set_limits(free);
}

void Cage::kill_all() {
  all().kill();
  unthrottle();
}

}  // namespace cloche::guest
