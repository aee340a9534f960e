#include <grp.h>
#include <linux/sched.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <ranges>

#include "base/error.h"
#include "base/process.h"
#include "base/process_status.h"
#include "jail/helper/idle_suspender.h"
#include "jail/helper/memory_alarm.h"
#include "jail/helper/stages.h"

namespace cloche::jail {
namespace {

void enter_cgroup(const CgroupPlan& cgroup, const std::vector<pid_t>& members) {
  const fs::path folder = cgroup.folder;
  fs::create_directory(folder);  // Two controllers may share a hierarchy, and so a folder.
  apply_settings(cgroup);
  if (cgroup.join_file.empty()) return;
  for (const pid_t pid : members) write_file(folder / cgroup.join_file, cat(pid));
}

// Called once a daemon has started. False if its limits could not be set. A daemon that has already
// exited cannot join its cgroup, and does not need to.
bool adopt_daemons(const GuardPlan& plan, pid_t child, IdleSuspender& suspender) {
  if (!plan.has_daemon) return true;
  const auto inits = children_of(child);
  const auto daemons = inits.empty() ? inits : children_of(inits[0]);
  try {
    for (const auto& cgroup : plan.daemon_cgroups) enter_cgroup(cgroup, daemons);
  } catch (const std::exception& failure) {
    return as_error(failure).system_error() == ESRCH;
  }
  if (plan.wake_fd >= 0) suspender.start(daemons);
  return true;
}

int milliseconds_until(Clock::time_point time) {
  if (time == Clock::time_point::max()) return -1;
  return static_cast<int>(std::max<Duration>(time - Clock::now() + 999us, 0s) / 1ms);
}

// Returns when the child has exited or must be killed. True if the reason is its memory use.
bool watch(const GuardPlan& plan, pid_t child, Fd starting, Fd alarm_pipe) {
  const Fd ended = open_pidfd(child);
  MemoryAlarm alarm(plan.memory_alarm, std::move(alarm_pipe));
  IdleSuspender suspender;
  while (true) {
    const auto due = std::min(alarm.advance(), suspender.advance());
    if (alarm.is_over_limit()) return true;
    const int input = suspender.is_suspended() ? plan.wake_fd : -1;
    std::array<pollfd, 4> events{};
    size_t next = 0;
    for (const int fd : {ended.get(), kLifelineFd, starting.get(), input})
      events.at(next++) = {fd, POLLIN, 0};
    TEMP_FAILURE_RETRY(poll(events.data(), events.size(), milliseconds_until(due)));
    if (events[0].revents != 0) return false;
    if (events[1].revents != 0) {
      char command = 0;
      if (read(kLifelineFd, &command, 1) != 1) return false;
      suspender.set_allowed(command == kMaySleep);
    }
    if (events[2].revents != 0) {
      starting.close();
      if (!adopt_daemons(plan, child, suspender)) return false;
    }
    if (events[3].revents != 0) suspender.wake();
  }
}

// Like fork, but with cgroup v2 the child starts inside its cgroup, because moving in later takes a
// host-wide lock. Sets `is_inside` if that worked.
pid_t fork_into(const std::vector<CgroupPlan>& cgroups, bool& is_inside) {
  if (!cgroups.empty() && cgroups.back().join_file == "cgroup.procs") {
    for (const auto& cgroup : cgroups) enter_cgroup(cgroup, {});
    const Fd folder = open_file(cgroups.back().folder, O_PATH);
    clone_args arguments{.flags = CLONE_INTO_CGROUP,
                         .exit_signal = SIGCHLD,
                         .cgroup = static_cast<uint64_t>(folder.get())};
    const auto child = static_cast<pid_t>(syscall(SYS_clone3, &arguments, sizeof(arguments)));
    is_inside = child >= 0;  // Docker's filter refuses clone3.
    if (is_inside) return child;
  }
  return check(fork(), "start a process");
}

// Runs in the child. An exception propagates to main, which exits.
[[noreturn]] void exec_child(const GuardPlan& plan, pid_t guard, int starting, int alarm) {
  setpgid(0, 0);
  plan.has_daemon ? dup2(starting, kStartingFd) : close(kLifelineFd);
  if (plan.memory_alarm.is_enabled) dup2(alarm, STDOUT_FILENO);
  if (!plan.identity.empty()) switch_identity(plan.identity);
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // Only now: a change of uid clears it.
  if (getppid() != guard) _exit(1);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  execv(plan.argv.at(0).c_str(), c_strings(plan.argv).data());
  fail_system(errno, "start " + plan.argv[0]);
}

// A daemon leaves its process group, and is reparented to the guard when its parent exits.
void kill_orphans() {
  do {
    const std::string children = read_file_if_any("/proc/thread-self/children");
    for (const auto word : split(children, ' ')) {
      const pid_t pid = parse_number<pid_t>(word).value_or(0);
      // This /proc might belong to another pid namespace, so waitpid confirms that it is our child.
      if (pid > 0 && waitpid(pid, nullptr, WNOHANG) == 0) kill(pid, SIGKILL);
    }
  } while (wait(nullptr) > 0);
}

}  // namespace

void apply_settings(const CgroupPlan& cgroup) {
  const fs::path folder = cgroup.folder;
  for (const auto& [file, value, required] : cgroup.settings) {
    try {
      write_file(folder / file, value);
    } catch (const Error&) {
      if (required) throw;
    }
  }
}

void switch_identity(std::span<const uint32_t> identity) {
  const auto groups = identity.subspan(2);
  check(setgroups(groups.size(), groups.data()), "drop root's groups");
  check(setresgid(identity[1], identity[1], identity[1]), "change to vmm_user's group");
  check(setresuid(identity[0], identity[0], identity[0]), "change to vmm_user");
}

int guard(const Plan& plan) {
  prctl(PR_SET_NAME, "cloche-jail");
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  // A service manager signals every process at once. The guard must stay to clean up.
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, nullptr);

  const pid_t self = getpid();
  Pipe starting = make_pipe();
  Pipe alarm_pipe = make_pipe();
  bool is_inside = false;
  const pid_t child = fork_into(plan.guard.cgroups, is_inside);
  if (child == 0 && !is_inside) {
    for (const auto& cgroup : plan.guard.cgroups) enter_cgroup(cgroup, {0});
  }
  if (child == 0) exec_child(plan.guard, self, starting.write.get(), alarm_pipe.read.get());
  setpgid(child, child);
  starting.write.close();
  // The owner must see its channels close when the program ends.
  for (int fd = kLifelineFd + 1; fd < plan.fd_count; ++fd) {
    if (fd != plan.guard.wake_fd) close(fd);
  }

  const bool is_over_limit =
      watch(plan.guard, child, std::move(starting.read), std::move(alarm_pipe.write));
  for (const auto& cgroup : plan.guard.teardown_cgroups) apply_settings(cgroup);
  kill(-child, SIGKILL);
  int status = 0;
  waitpid(child, &status, 0);
  kill_orphans();

  const std::string& oom_events = plan.guard.oom_events;
  const bool was_killed =
      !oom_events.empty() && numeric_field(read_file_if_any(oom_events), "oom_kill ") > 0;
  for (const auto* cgroups : {&plan.guard.daemon_cgroups, &plan.guard.cgroups}) {
    for (const auto& each : std::views::reverse(*cgroups)) rmdir(each.folder.c_str());
  }
  if (!plan.guard.epilogue.empty()) {
    Child({.argv = plan.guard.epilogue, .env = own_environment()}).wait();
  }
  return was_killed || is_over_limit ? kOutOfMemoryExit : exit_code_of(status);
}

}  // namespace cloche::jail
