#include <grp.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "base/error.h"
#include "base/process.h"
#include "jail/helper/stages.h"

namespace cloche::jail {
namespace {

void enter_cgroup(const CgroupPlan& cgroup) {
  const fs::path folder = cgroup.folder;
  fs::create_directory(folder);  // Two controllers may share a hierarchy, and so a folder.
  for (const auto& [file, value, required] : cgroup.settings) {
    try {
      write_file(folder / file, value);
    } catch (const Error&) {
      if (required) throw;
    }
  }
  write_file(folder / cgroup.join_file, "0");
}

// Runs in the child. An exception ends it by way of main.
[[noreturn]] void become(const GuardPlan& plan, pid_t guard) {
  setpgid(0, 0);
  close(kLifelineFd);
  for (const auto& cgroup : plan.cgroups) enter_cgroup(cgroup);
  if (!plan.identity.empty()) assume(plan.identity);
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // Only now: a change of uid clears it.
  if (getppid() != guard) _exit(1);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  execv(plan.argv.at(0).c_str(), c_strings(plan.argv).data());
  fail_system(errno, "start " + plan.argv[0]);
}

// A daemon leaves its process group, and is ours once its parent has gone.
void end_orphans() {
  do {
    const std::string children = read_file_if_any("/proc/thread-self/children");
    for (const auto word : split(children, ' ')) {
      const pid_t pid = parse_number<pid_t>(word).value_or(0);
      // That /proc might number another namespace's processes, so the kernel is asked too.
      if (pid > 0 && waitpid(pid, nullptr, WNOHANG) == 0) kill(pid, SIGKILL);
    }
  } while (wait(nullptr) > 0);
}

}  // namespace

void assume(std::span<const uint32_t> identity) {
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
  const pid_t child = check(fork(), "start a process");
  if (child == 0) become(plan.guard, self);
  setpgid(child, child);
  closefrom(kLifelineFd + 1);  // The owner must see its channels close when the program ends.

  const Fd ended = open_pidfd(child);
  std::array<pollfd, 2> either = {{{kLifelineFd, POLLIN, 0}, {ended.get(), POLLIN, 0}}};
  TEMP_FAILURE_RETRY(poll(either.data(), either.size(), -1));
  kill(-child, SIGKILL);
  int status = 0;
  waitpid(child, &status, 0);
  end_orphans();

  for (const auto& cgroup : plan.guard.cgroups) rmdir(cgroup.folder.c_str());
  if (!plan.guard.epilogue.empty()) {
    Child({.argv = plan.guard.epilogue, .env = own_environment()}).wait();
  }
  return exit_code_of(status);
}

}  // namespace cloche::jail
