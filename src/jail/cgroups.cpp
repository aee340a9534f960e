#include "jail/cgroups.h"

#include <sys/xattr.h>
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
constexpr std::string_view kOwnLeaf = "cloche-engine";
constexpr const char* kDaemonsPart = "kernel";
constexpr const char* kChildrensPart = "code";
constexpr uint32_t kStartingMillicpus = 2000;
constexpr uint64_t kCpuPeriodUs = 100'000;

bool has_word(std::string_view words, char separator, std::string_view word) {
  return std::ranges::count(split(trim(words), separator), word) > 0;
}

bool is_writable(const fs::path& path) { return access(path.c_str(), W_OK) == 0; }

fs::path find_cgroup(std::string_view memberships, std::string_view mounts,
                     std::string_view controller) {
  fs::path own;
  for (const auto line : split(memberships, '\n')) {
    const auto columns = split(line, ':');
    if (columns.size() >= 3 && has_word(columns[1], ',', controller)) {
      own = line.substr(columns[0].size() + columns[1].size() + 2);
    }
  }
  for (const auto line : split(mounts, '\n')) {
    const auto columns = split(line, ' ');
    if (own.empty() || columns.size() < 10) continue;
    const auto type = columns[columns.size() - 3];
    const bool fits = controller.empty()
                          ? type == "cgroup2"
                          : type == "cgroup" && has_word(columns.back(), ',', controller);
    const fs::path beneath = own.lexically_relative(columns[3]);
    if (!fits || beneath.empty() || *beneath.begin() == "..") continue;
    return beneath == "." ? fs::path(columns[4]) : columns[4] / beneath;
  }
  return {};
}

bool lists_controllers(const fs::path& file) {
  const std::string words = read_file_if_any(file);
  return has_word(words, ' ', "memory") && has_word(words, ' ', "cpu") &&
         has_word(words, ' ', "pids");
}

// Root can write to any cgroup, so for root we require systemd's delegation attribute.
bool is_delegated(const fs::path& own) {
  return geteuid() != 0 || getxattr(own.c_str(), "trusted.delegate", nullptr, 0) > 0 ||
         getxattr(own.c_str(), "user.delegate", nullptr, 0) > 0;
}

// A v2 cgroup cannot both hold processes and pass controllers down. So when we are alone in one
// that was delegated to us, we step into a leaf of it, as systemd asks of such programs.
bool can_subdivide(const fs::path& own) {
  const fs::path control = own / "cgroup.subtree_control";
  if (!is_writable(own) || !is_writable(own / "cgroup.procs")) return false;
  if (lists_controllers(control)) return true;
  if (!lists_controllers(own / "cgroup.controllers")) return false;
  try {
    if (fs::exists(own / "cgroup.type")) {  // The root lacks this file, and is free of the rule.
      if (!is_delegated(own) || trim(read_file(own / "cgroup.procs")) != cat(getpid()))
        return false;
      fs::create_directory(own / kOwnLeaf);
      write_file(own / kOwnLeaf / "cgroup.procs", "0");
    }
    write_file(control, "+memory +cpu +pids");
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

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

fs::path own_cgroup(std::string_view controller) {
  return find_cgroup(read_file_if_any("/proc/self/cgroup"),
                     read_file_if_any("/proc/self/mountinfo"), controller);
}

Cgroups::Cgroups(bool unified, fs::path memory, fs::path cpu, fs::path pids, fs::path cpuacct)
    : unified_(unified),
      memory_(std::move(memory)),
      cpu_(std::move(cpu)),
      pids_(std::move(pids)),
      cpuacct_(std::move(cpuacct)) {
  for (const auto& parent : {memory_, cpu_, pids_, cpuacct_}) sweep(parent);
}

std::optional<Cgroups> Cgroups::find() {
  auto found = find_beneath_own();
  if (!found && enter_delegated_scope()) found = find_beneath_own();
  return found;
}

std::optional<Cgroups> Cgroups::find_beneath_own() {
  const std::string memberships = read_file_if_any("/proc/self/cgroup");
  const std::string mounts = read_file_if_any("/proc/self/mountinfo");
  const auto own = [&](std::string_view name) { return find_cgroup(memberships, mounts, name); };
  if (const auto unified = own(""); !unified.empty() && can_subdivide(unified)) {
    return Cgroups(true, unified, unified, unified, "");
  }
  const std::array folders = {own("memory"), own("cpu"), own("pids")};
  if (!std::ranges::all_of(folders, is_writable)) return std::nullopt;
  const fs::path cpuacct = own("cpuacct");
  return Cgroups(false, folders[0], folders[1], folders[2], is_writable(cpuacct) ? cpuacct : "");
}

// In v1, a quota is refused if a parent's is already tighter.
CgroupSetting Cgroups::cpu_quota(uint32_t millicpus) const {
  return {unified_ ? "cpu.max" : "cpu.cfs_quota_us", cat(millicpus * kCpuPeriodUs / 1000),
          unified_};
}

void Cgroups::plan_for_daemon(CgroupLimits limits, GuardPlan& guard) const {
  const CgroupSetting quota = cpu_quota(limits.millicpus);
  limits.millicpus = std::max(2 * limits.millicpus, kStartingMillicpus);
  auto& plans = guard.cgroups = plan(limits);
  const fs::path parent = cpu_ / fs::path(plans[0].folder).filename();
  const std::string join_file = plans[0].join_file;
  for (CgroupPlan& each : plans) {
    if (each.folder == parent) each.join_file.clear();
  }
  if (unified_) plans[0].settings.push_back({"cgroup.subtree_control", "+cpu"});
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
  if (unified_) {
    return {{memory_ / name,
             "cgroup.procs",
             {{"memory.max", memory}, {"memory.swap.max", "0", false}, quota, tasks}}};
  }
  // Joining by `tasks` skips a wait for RCU.
  std::vector<CgroupPlan> plans = {
      {memory_ / name,
       "tasks",
       {{"memory.limit_in_bytes", memory}, {"memory.memsw.limit_in_bytes", memory, false}}},
      {cpu_ / name, "tasks", {quota}},
      {pids_ / name, "tasks", {tasks}}};
  if (!cpuacct_.empty()) plans.push_back({cpuacct_ / name, "tasks"});
  return plans;
}

Cgroup Cgroups::made_by(const GuardPlan& guard) const {
  const fs::path name = fs::path(guard.cgroups.at(0).folder).filename();
  Cgroup cgroup;
  cgroup.unified_ = unified_;
  cgroup.memory_ = memory_ / name;
  cgroup.cpu_ = cpu_ / name;
  if (!cpuacct_.empty()) cgroup.cpuacct_ = cpuacct_ / name;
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
