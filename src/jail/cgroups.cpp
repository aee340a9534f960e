#include "jail/cgroups.h"

#include <unistd.h>

#include <algorithm>
#include <ctime>

#include "base/error.h"
#include "base/process_status.h"
#include "base/random.h"
#include "jail/scope.h"

namespace cloche::jail {
namespace {

constexpr std::string_view kPrefix = "cloche-vm-";
constexpr const char* kDaemonsPart = "kernel";
constexpr const char* kChildrensPart = "code";
constexpr uint32_t kStartingMillicpus = 2000;
constexpr uint64_t kCpuPeriodUs = 100'000;

// Removes what a killed guard left. The kernel refuses while a cgroup is in use, and a new one gets
// a minute to come into use.
void sweep(const fs::path& parent) {
  std::error_code ignored;
  for (const auto& child : fs::directory_iterator(parent, ignored)) {
    const std::string name = child.path().filename();
    if (!name.starts_with(kPrefix)) continue;
    const auto born = parse_number<time_t>(split(name.c_str() + kPrefix.size(), '-')[0]);
    if (!born || *born + 60 >= std::time(nullptr)) continue;
    for (const char* part : {kChildrensPart, kDaemonsPart, ""})
      rmdir((child.path() / part).c_str());
  }
}

}  // namespace

std::optional<Cgroups> Cgroups::find() {
  auto found = find_cgroup_parents();
  if (!found && enter_delegated_scope()) found = find_cgroup_parents();
  if (!found) return std::nullopt;
  for (const auto& parent : {found->memory, found->cpu, found->pids, found->cpuacct}) sweep(parent);
  return Cgroups(std::move(*found));
}

// In v1, a quota is refused if a parent's is already tighter.
CgroupSetting Cgroups::cpu_quota(uint32_t millicpus) const {
  return {parents_.is_unified ? "cpu.max" : "cpu.cfs_quota_us",
          cat(millicpus * kCpuPeriodUs / 1000), parents_.is_unified};
}

void Cgroups::plan_for_daemon(CgroupLimits limits, GuardPlan& guard) const {
  const CgroupSetting quota = cpu_quota(limits.millicpus);
  limits.millicpus = std::max(2 * limits.millicpus, kStartingMillicpus);
  auto& plans = guard.cgroups = plan(limits);
  const fs::path parent = parents_.cpu / fs::path(plans[0].folder).filename();
  const std::string join_file = plans[0].join_file;
  for (CgroupPlan& each : plans) {
    if (each.folder == parent) each.join_file.clear();
  }
  if (parents_.is_unified) plans[0].settings.push_back({"cgroup.subtree_control", "+cpu"});
  plans.push_back({parent / kChildrensPart, join_file});
  guard.daemon_cgroups = {{parent / kChildrensPart, "", {quota}},
                          {parent / kDaemonsPart, "cgroup.procs", {quota}}};
}

std::vector<CgroupPlan> Cgroups::plan(const CgroupLimits& limits) const {
  const std::string name =
      cat(kPrefix, std::time(nullptr), '-', std::hash<std::string>()(random_bytes(8)) % UINT32_MAX);
  const std::string memory = cat(limits.memory_bytes);
  const CgroupSetting quota = cpu_quota(limits.millicpus);
  const CgroupSetting tasks{"pids.max", cat(limits.tasks)};
  if (parents_.is_unified) {
    return {{parents_.memory / name,
             "cgroup.procs",
             {{"memory.max", memory}, {"memory.swap.max", "0", false}, quota, tasks}}};
  }
  // Joining by `tasks` skips a wait for RCU.
  std::vector<CgroupPlan> plans = {
      {parents_.memory / name,
       "tasks",
       {{"memory.limit_in_bytes", memory}, {"memory.memsw.limit_in_bytes", memory, false}}},
      {parents_.cpu / name, "tasks", {quota}},
      {parents_.pids / name, "tasks", {tasks}}};
  if (!parents_.cpuacct.empty()) plans.push_back({parents_.cpuacct / name, "tasks"});
  return plans;
}

Cgroup Cgroups::made_by(const GuardPlan& guard) const {
  const fs::path name = fs::path(guard.cgroups.at(0).folder).filename();
  Cgroup cgroup;
  cgroup.unified_ = parents_.is_unified;
  cgroup.memory_ = parents_.memory / name;
  cgroup.cpu_ = parents_.cpu / name;
  if (!parents_.cpuacct.empty()) cgroup.cpuacct_ = parents_.cpuacct / name;
  cgroup.workers_ = guard.daemon_cgroups.empty() ? cgroup.cpu_ : cgroup.cpu_ / kChildrensPart;
  return cgroup;
}

fs::path Cgroup::cpu_usage() const {
  if (unified_) return cpu_ / "cpu.stat";
  return cpuacct_.empty() ? fs::path() : cpuacct_ / "cpuacct.usage";
}

std::optional<Duration> Cgroup::cpu_time() const {
  if (!unified_ && cpuacct_.empty()) return std::nullopt;
  if (!cpu_usage_) cpu_usage_ = Fd(open(cpu_usage().c_str(), O_RDONLY | O_CLOEXEC));
  return cpu_time_in(cpu_usage_.get());
}

uint64_t Cgroup::memory_peak_kb() const {
  const char* name = unified_ ? "memory.peak" : "memory.max_usage_in_bytes";
  return numeric_field(read_if_present(memory_ / name, kKiB), "") / kKiB;
}

uint64_t Cgroup::memory_kb() const {
  const std::string lines = read_if_present(memory_statistics());
  return (numeric_field(lines, unified_ ? "anon " : "rss ") + numeric_field(lines, "shmem ")) /
         kKiB;
}

std::vector<pid_t> Cgroup::threads() const {
  std::vector<pid_t> threads;
  const std::string lines = read_if_present(workers_ / (unified_ ? "cgroup.threads" : "tasks"));
  for (const auto line : split(lines, '\n')) {
    if (const auto thread = parse_number<pid_t>(line)) threads.push_back(*thread);
  }
  return threads;
}

// The top weight is the kernel's default, so Cloche and the host's other work keep their share.
CgroupPlan Cgroup::plan_for(Priority priority) const {
  constexpr std::array kWeights = {1, 5, 100};
  constexpr std::array kShares = {2, 51, 1024};
  const int value = (unified_ ? kWeights : kShares).at(static_cast<size_t>(priority));
  return {cpu_, "", {{unified_ ? "cpu.weight" : "cpu.shares", cat(value), false}}};
}

// In v1, the limit on memory and swap together must never be the lower one.
CgroupPlan Cgroup::plan_for_memory(uint64_t bytes, bool is_raise) const {
  if (unified_) return {memory_, "", {{"memory.max", cat(bytes)}}};
  CgroupPlan plan{
      memory_,
      "",
      {{"memory.limit_in_bytes", cat(bytes)}, {"memory.memsw.limit_in_bytes", cat(bytes), false}}};
  if (is_raise) std::ranges::reverse(plan.settings);
  return plan;
}

bool Cgroup::set_priority(Priority priority) const {
  const auto [name, value, required] = plan_for(priority).settings[0];
  const Fd file(open((cpu_ / name).c_str(), O_WRONLY | O_CLOEXEC));
  return write(file.get(), value.data(), value.size()) > 0;
}

}  // namespace cloche::jail
