// PID 1 for a program that starts a daemon and exits, as `runsc` does with --detach.
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "base/process.h"
#include "jail/helper/stages.h"

namespace cloche::jail {
namespace {

constexpr int kMostPasses = 10;

// Chooses the CPU that this process is running on, and the allowed CPUs after it.
cpu_set_t choose_cpus(const cpu_set_t& allowed, int count) {
  cpu_set_t chosen{};
  const int first = std::max(sched_getcpu(), 0);
  for (int step = 0; step < CPU_SETSIZE && CPU_COUNT(&chosen) < count; ++step) {
    const int cpu = (first + step) % CPU_SETSIZE;
    if (CPU_ISSET(cpu, &allowed)) CPU_SET(cpu, &chosen);
  }
  return chosen;
}

// False if there was no thread to change.
bool unpin_threads(const cpu_set_t& allowed) {
  bool has_changed = false;
  std::error_code gone;
  for (const fs::path& process : fs::directory_iterator("/proc")) {
    if (!parse_number<pid_t>(process.filename().native())) continue;
    for (fs::directory_iterator task(process / "task", gone); task != end(task);
         task.increment(gone)) {
      const pid_t thread = parse_number<pid_t>(task->path().filename().native()).value_or(0);
      cpu_set_t own{};
      if (sched_getaffinity(thread, sizeof(own), &own) < 0 || CPU_EQUAL(&own, &allowed)) continue;
      has_changed = sched_setaffinity(thread, sizeof(allowed), &allowed) == 0 || has_changed;
    }
  }
  return has_changed;
}

void print_first_line(const std::string& log) {
  const std::string text = read_file_if_any(log);
  if (!text.empty()) write_all(STDERR_FILENO, cat(split(text, '\n')[0], '\n'), "to cloche");
}

}  // namespace

void supervise(const DaemonPlan& plan, const std::function<void()>& execute) {
  cpu_set_t allowed{};
  const bool pins = plan.cpus > 0 && sched_getaffinity(0, sizeof(allowed), &allowed) == 0;
  const pid_t launcher = check(fork(), "start a process");
  if (launcher == 0) {
    const cpu_set_t chosen = choose_cpus(allowed, static_cast<int>(plan.cpus));
    if (pins) check(sched_setaffinity(0, sizeof(chosen), &chosen), "choose CPUs");
    execute();
  }
  close(STDIN_FILENO);
  closefrom(kStartingFd + 1);

  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(launcher, &status, 0));
  closefrom(kPlanFd);
  if (status == 0) {
    // A thread that is not yet unpinned may start another meanwhile.
    for (int pass = 0; pins && pass < kMostPasses && unpin_threads(allowed);) ++pass;
    while (TEMP_FAILURE_RETRY(wait(&status)) > 0 && status == 0) continue;
  }
  print_first_line(plan.crash_log);
  _exit(exit_code_of(status));
}

}  // namespace cloche::jail
