#include "guest/session/descendants.h"

#include <csignal>
#include <set>

#include "base/process_status.h"

namespace cloche::guest {
namespace {

constexpr uint32_t kPidLimit = 4'194'304;  // No kernel has a higher pid_max.
constexpr Duration kTick = 10ms;
constexpr uint32_t kManyForks = 100;

// How many pids were given out between the cell's start and this one.
uint32_t position(const Descendants& of, pid_t pid) {
  return static_cast<uint32_t>(pid - of.start.last_pid) % kPidLimit;
}

bool is_new(const Descendants& of, pid_t pid, pid_t last) {
  return position(of, pid) > 0 && position(of, pid) <= position(of, last);
}

// The group's pids that were given out since the cell began, in that order.
std::vector<pid_t> new_pids(const Descendants& of) {
  const pid_t last = of.controller.last_pid();
  if (last == of.start.last_pid) return {};
  auto pids = of.interpreter.group().pids();
  std::erase_if(pids,
                [&](pid_t pid) { return !is_new(of, pid, last) || pid == of.interpreter.pid(); });
  std::ranges::sort(pids, {}, [&](pid_t pid) { return position(of, pid); });
  return pids;
}

bool has_older_stopped_process(const Descendants& of, pid_t last) {
  return std::ranges::any_of(of.interpreter.group().pids(), [&](pid_t pid) {
    const auto process = is_new(of, pid, last) ? std::nullopt : ProcessStatus::of(pid);
    return process && process->is_stopped;
  });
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
  // A fork bomb would starve the search, and replace its processes before they were found.
  std::set<pid_t> stopped;
  if (const pid_t last = controller.last_pid(); position(*this, last) > kManyForks) {
    // One call stops most of them, but the call that undoes it would resume an older job too.
    if (!has_older_stopped_process(*this, last)) {
      kill(-interpreter.pid(), SIGSTOP);
      stopped.insert(-interpreter.pid());
    }
    stopped.merge(signal_until_none_is_new(SIGSTOP, [this] { return new_pids(*this); }));
  }
  for (const ProcessStatus& process : select(*this)) {
    if (spares_children && process.parent == interpreter.pid()) continue;
    const bool ignores_sigint = (process.ignored_signals & (1U << (SIGINT - 1))) != 0;
    kill(process.pid, ignores_sigint ? SIGKILL : number);
  }
  for (const pid_t pid : stopped) kill(pid, SIGCONT);
}

}  // namespace cloche::guest
