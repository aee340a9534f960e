#include "jail/system_calls.h"

#include <linux/netlink.h>
#include <sched.h>
#include <sys/socket.h>

#include "jail/seccomp_filter.h"

namespace cloche::jail {
namespace {

// What ordinary programs use. Left out are mounts, namespaces, keys, BPF, io_uring, perf,
// userfaultfd, and whatever takes a capability. Names that an architecture lacks are skipped.
constexpr std::string_view kOrdinary =
    // Descriptors
    "read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 lseek close "
    "close_range dup dup2 dup3 fcntl ioctl flock pipe pipe2 sendfile splice tee copy_file_range "
    "eventfd eventfd2 signalfd signalfd4 timerfd_create timerfd_settime timerfd_gettime "
    "inotify_init inotify_init1 inotify_add_watch inotify_rm_watch memfd_create poll ppoll select "
    "pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2 "
    // Files
    "open openat openat2 creat stat lstat fstat newfstatat statx statfs fstatfs access faccessat "
    "faccessat2 readlink readlinkat getdents getdents64 getcwd chdir fchdir mkdir mkdirat rmdir "
    "mknod mknodat link linkat symlink symlinkat unlink unlinkat rename renameat renameat2 chmod "
    "fchmod fchmodat chown fchown lchown fchownat utime utimes futimesat utimensat umask truncate "
    "ftruncate fallocate fadvise64 readahead fsync fdatasync sync_file_range getxattr lgetxattr "
    "fgetxattr listxattr llistxattr flistxattr setxattr lsetxattr fsetxattr removexattr "
    "lremovexattr fremovexattr "
    // Sockets
    "socketpair bind listen accept accept4 connect shutdown sendto sendmsg sendmmsg recvfrom "
    "recvmsg recvmmsg getsockname getpeername getsockopt setsockopt "
    // Memory, and what processes share
    "brk mmap munmap mremap mprotect madvise msync mincore mlock mlock2 munlock mlockall "
    "munlockall membarrier get_mempolicy pkey_alloc pkey_free pkey_mprotect shmget shmat shmdt "
    "shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl mq_open mq_unlink "
    "mq_timedsend mq_timedreceive mq_notify mq_getsetattr "
    // Processes and threads
    "fork vfork execve execveat exit exit_group wait4 waitid pidfd_open ptrace prctl arch_prctl "
    "futex rseq set_robust_list set_tid_address getpid getppid gettid getpgid getpgrp setpgid "
    "getsid setsid getpriority setpriority ioprio_get getrlimit setrlimit prlimit64 getrusage "
    "times getcpu sched_yield sched_getaffinity sched_setaffinity sched_getparam sched_setparam "
    "sched_getscheduler sched_setscheduler sched_get_priority_max sched_get_priority_min "
    "sched_rr_get_interval seccomp landlock_create_ruleset landlock_add_rule "
    "landlock_restrict_self "
    // Identity
    "getuid geteuid getresuid getgid getegid getresgid getgroups setuid setreuid setresuid setgid "
    "setregid setresgid setgroups capget capset "
    // Signals and time
    "kill tkill tgkill pidfd_send_signal pause alarm restart_syscall rt_sigaction rt_sigprocmask "
    "rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait rt_sigqueueinfo rt_tgsigqueueinfo "
    "sigaltstack nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday time getitimer "
    "setitimer timer_create timer_settime timer_gettime timer_getoverrun timer_delete "
    // The machine
    "uname sysinfo getrandom";

constexpr uint64_t kNewNamespaces = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET |
                                    CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP;

}  // namespace

std::string compile_system_call_filter() {
  SeccompFilter filter(SCMP_ACT_ERRNO(ENOSYS));
  for (const auto name : split(kOrdinary, ' ')) {
    if (const int call = seccomp_syscall_resolve_name(std::string(name).c_str()); call >= 0)
      filter.add(SCMP_ACT_ALLOW, call);
  }
  // Without clone3, whose flags a filter cannot see, libraries fall back to this.
  filter.add(SCMP_ACT_ALLOW, SCMP_SYS(clone), {{0, SCMP_CMP_MASKED_EQ, kNewNamespaces, 0}});
  for (const scmp_datum_t family : {AF_UNIX, AF_INET, AF_INET6})
    filter.add(SCMP_ACT_ALLOW, SCMP_SYS(socket), {{0, SCMP_CMP_EQ, family}});
  filter.add(SCMP_ACT_ALLOW, SCMP_SYS(socket),
             {{0, SCMP_CMP_EQ, AF_NETLINK}, {2, SCMP_CMP_EQ, NETLINK_ROUTE}});
  // These would flush the host's disks. The sandbox's files are temporary, so they just succeed.
  for (const int call : {SCMP_SYS(sync), SCMP_SYS(syncfs)}) filter.add(SCMP_ACT_ERRNO(0), call);
  return filter.compile();
}

}  // namespace cloche::jail
