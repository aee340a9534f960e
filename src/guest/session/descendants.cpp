#include "guest/session/descendants.h"

#include <csignal>
#include <set>

#include "base/process_status.h"

namespace cloche::guest {
namespace {

constexpr uint32_t kPidLimit = 4'194'304;  // No kernel has a higher pid_max.
constexpr Duration kTick = 10ms;
constexpr uint32_t kManyForks = 100;

// The group's pids that were given out since the cell began, in that order.
std::vector<pid_t> new_pids(const Descendants& of) {
  const pid_t last = of.controller.last_pid();
  if (last == of.start.last_pid) return {};
  const auto position = [&](pid_t pid) {
    return static_cast<uint32_t>(pid - of.start.last_pid - 1) % kPidLimit;
  };
  auto pids = of.interpreter.group().pids();
  std::erase_if(pids, [&](pid_t pid) {
    return position(pid) > position(last) || pid == of.interpreter.pid();
  });
  std::ranges::sort(pids, {}, position);
  return pids;
}

// Parents come before their children.
std::vector<ProcessStatus> select(const Descendants& of) {
  std::vector<ProcessStatus> found;
  std::set<pid_t> parents = {1, of.interpreter.pid()};
  for (const pid_t pid : new_pids(of)) {
    const auto process = ProcessStatus::of(pid);
    if (!process || process->has_ended() || !parents.contains(process->parent)) continue;
    if (process->started > 0s && process->started + kTick < of.start.since_boot) continue;
    parents.insert(pid);
    found.push_back(*process);
  }
  return found;
}

}  // namespace

CellStart CellStart::now(pid_t last_pid) {
  timespec time{};
  clock_gettime(CLOCK_BOOTTIME, &time);
  return {last_pid, time.tv_sec * 1s + time.tv_nsec * 1ns};
}

bool Descendants::exist() const { return !select(*this).empty(); }

void Descendants::signal(int number, bool spares_children) const {
  // A fork bomb would starve the search, and replace its processes before they were found. One call
  // stops most of them: those that are still in the interpreter's process group.
  std::set<pid_t> stopped;
  if (static_cast<uint32_t>(controller.last_pid() - start.last_pid) > kManyForks) {
    kill(-interpreter.pid(), SIGSTOP);
    stopped = signal_until_none_is_new(SIGSTOP, [this] { return new_pids(*this); });
    stopped.insert(-interpreter.pid());
  }
  for (const ProcessStatus& process : select(*this)) {
    if (spares_children && process.parent == interpreter.pid()) continue;
    const bool ignores_sigint = (process.ignored_signals & (1U << (SIGINT - 1))) != 0;
    kill(process.pid, ignores_sigint ? SIGKILL : number);
  }
  for (const pid_t pid : stopped) kill(pid, SIGCONT);
}

}  // namespace cloche::guest
