#include "guest/session/descendants.h"

#include <csignal>
#include <set>

#include "base/process_status.h"

namespace cloche::guest {
namespace {

constexpr uint32_t kPidLimit = 4'194'304;  // No kernel has a higher pid_max.
constexpr Duration kTick = 10ms;

}  // namespace

CellStart CellStart::now(pid_t last_pid) {
  timespec time{};
  clock_gettime(CLOCK_BOOTTIME, &time);
  return {last_pid, time.tv_sec * 1s + time.tv_nsec * 1ns};
}

std::vector<Descendant> descendants_of(const SessionInterpreter& interpreter, CellStart start,
                                       pid_t last) {
  const auto position = [&](pid_t pid) {
    return static_cast<uint32_t>(pid - start.last_pid - 1) % kPidLimit;
  };
  if (last == start.last_pid) return {};
  auto pids = interpreter.group().members();
  std::erase_if(pids, [&](pid_t pid) { return position(pid) > position(last); });
  std::ranges::sort(pids, {}, position);

  std::vector<Descendant> found;
  std::set<pid_t> parents = {1, interpreter.pid()};
  for (const pid_t pid : pids) {
    const auto process = ProcessStatus::of(pid);
    if (!process || !parents.contains(process->parent)) continue;
    const bool is_old = process->started > 0s && process->started + kTick < start.since_boot;
    if (is_old || pid == interpreter.pid()) continue;
    parents.insert(pid);
    found.push_back({pid, (process->ignored_signals & (1U << (SIGINT - 1))) == 0});
  }
  return found;
}

}  // namespace cloche::guest
