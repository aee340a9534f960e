// An allowlist for a VMM whose channels are all open already. Even without namespaces it leaves no
// way to reach a network or another process, or to change a file's name, mode, owner or times.
#include <linux/kvm.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "jail/helper/stages.h"
#include "jail/seccomp_filter.h"

namespace cloche::jail {
namespace {

// Names that an architecture lacks are skipped.
constexpr std::string_view kAlways =
    // Descriptors
    "read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 lseek close dup dup2 "
    "dup3 pipe pipe2 eventfd2 signalfd4 timerfd_create timerfd_settime fsync fdatasync fallocate "
    "ftruncate poll ppoll pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait "
    // Sockets that were passed in
    "sendmsg recvmsg recvfrom shutdown getsockname getpeername getsockopt "
    // Files, as far as the mounts and Landlock allow
    "stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 "
    "readlink readlinkat getdents64 getcwd execve "
    // Memory
    "brk mmap munmap mremap mprotect madvise msync membarrier "
    // Threads, signals and time
    "futex rseq set_robust_list set_tid_address arch_prctl sched_yield sched_getaffinity getcpu "
    "exit exit_group restart_syscall rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending "
    "rt_sigtimedwait sigaltstack nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday "
    // About itself, and to restrict itself further
    "getpid gettid getuid geteuid getgid getegid getrusage uname sysinfo getrandom seccomp";

// For Firecracker, which always has namespaces. It can neither connect, nor put a link in the place
// of its socket. musl opens files and signals threads with the older calls.
constexpr std::string_view kForListeners =
    "bind listen accept4 sendto open openat tkill mincore memfd_create";

}  // namespace

void restrict_system_calls(const ConfinePlan& plan) {
  // ENOSYS makes libraries fall back to the older calls, whose arguments a filter can see.
  SeccompFilter filter(SCMP_ACT_ERRNO(ENOSYS));
  const auto allow_if = [&](int call, unsigned argument, uint64_t value, uint64_t mask = ~0U) {
    filter.add(SCMP_ACT_ALLOW, call, {{argument, SCMP_CMP_MASKED_EQ, mask, value}});
  };
  const auto allow = [&](std::string_view names) {
    for (const auto name : split(names, ' ')) {
      const int call = seccomp_syscall_resolve_name(std::string(name).c_str());
      if (call >= 0) filter.add(SCMP_ACT_ALLOW, call);
    }
  };

  allow(kAlways);
  const bool listens = !plan.socket_folder.empty();
  if (listens) {
    allow(kForListeners);
    allow_if(SCMP_SYS(socket), 0, AF_UNIX);
    for (const int command : {F_ADD_SEALS, F_GET_SEALS}) allow_if(SCMP_SYS(fcntl), 1, command);
  }
  // Before Linux 6.2, Landlock lets O_TRUNC through.
  for (const int access : {O_RDONLY, O_WRONLY, O_RDWR}) {
    if (!listens) allow_if(SCMP_SYS(openat), 2, access, O_ACCMODE | O_TRUNC);
  }
  allow_if(SCMP_SYS(clone), 0, CLONE_THREAD, CLONE_THREAD);
  allow_if(SCMP_SYS(tgkill), 0, getpid());
  allow_if(SCMP_SYS(prlimit64), 0, 0);
  allow_if(SCMP_SYS(ioctl), 1, KVMIO << _IOC_TYPESHIFT, _IOC_TYPEMASK << _IOC_TYPESHIFT);
  allow_if(SCMP_SYS(ioctl), 1, FIONBIO);
  // Not F_SETOWN, which aims signals at any process, nor the locks and leases that would stall one.
  for (const int command : {F_DUPFD, F_DUPFD_CLOEXEC, F_GETFD, F_SETFD, F_GETFL, F_SETFL}) {
    allow_if(SCMP_SYS(fcntl), 1, command);
  }
  // On aarch64, Firecracker uses PR_SET_SPECULATION_CTRL to turn a mitigation on.
  for (const int option : {PR_SET_NAME, PR_GET_NAME, PR_SET_NO_NEW_PRIVS, PR_SET_TIMERSLACK,
                           PR_SET_SPECULATION_CTRL}) {
    allow_if(SCMP_SYS(prctl), 0, option);
  }
  filter.apply();
}

}  // namespace cloche::jail
