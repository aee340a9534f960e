#include "guest/session/offspring.h"

#include <csignal>
#include <set>

#include "base/process_status.h"

namespace cloche::guest {
namespace {

constexpr uint32_t kPidLimit = 4'194'304;  // No kernel has a higher one.

}  // namespace

std::vector<Offspring> offspring_of(const Resident& resident, pid_t mark, pid_t last) {
  const auto age = [mark](pid_t pid) { return static_cast<uint32_t>(pid - mark - 1) % kPidLimit; };
  if (last == mark) return {};
  auto pids = resident.group().members();
  std::erase_if(pids, [&](pid_t pid) { return age(pid) > age(last); });
  std::ranges::sort(pids, {}, age);

  std::vector<Offspring> found;
  std::set<pid_t> parents = {1, resident.pid()};
  for (const pid_t pid : pids) {
    const auto process = ProcessStatus::of(pid);
    if (!process || !parents.contains(process->parent)) continue;
    parents.insert(pid);
    found.push_back({pid, (process->ignored_signals & (1U << (SIGINT - 1))) == 0});
  }
  return found;
}

}  // namespace cloche::guest
