#include "guest/session/offspring.h"

#include <csignal>
#include <set>

namespace cloche::guest {
namespace {

constexpr uint32_t kPidLimit = 4'194'304;  // boot.cpp sets it.

// "" if the process has gone.
std::string stat_of(pid_t pid) {
  const Fd file(open(cat("/proc/", pid, "/stat").c_str(), O_RDONLY | O_CLOEXEC));
  std::string text(kKiB, '\0');
  text.resize(std::max<ssize_t>(read(file.get(), text.data(), text.size()), 0));
  return text;
}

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
    const std::string stat = stat_of(pid);
    // From the state on. The name before it may hold anything.
    const auto fields = split(std::string_view(stat).substr(stat.rfind(')') + 1), ' ');
    if (fields.size() < 32 || !parents.contains(parse_number<pid_t>(fields[2]).value_or(0)))
      continue;
    const uint64_t ignored = parse_number<uint64_t>(fields[31]).value_or(0);
    parents.insert(pid);
    found.push_back({pid, (ignored & (1U << (SIGINT - 1))) == 0});
  }
  return found;
}

}  // namespace cloche::guest
