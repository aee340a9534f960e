// Resource controllers for a whole pid namespace, where every process but the agent is the code's.
//
// A group is identified by a tag that children inherit: a soft RLIMIT_RSS, which no kernel
// enforces. Code that changes that limit leaves its group, but never the group `all()`.
#include <sys/sysinfo.h>
#include <sys/wait.h>

#include <csignal>
#include <map>
#include <set>

#include "base/process_status.h"
#include "guest/exec/login.h"
#include "guest/files/private_paths.h"
#include "guest/limits/resource_controller.h"
#include "wire/payload.h"

namespace cloche::guest {
namespace {

using Tag = rlim_t;
constexpr Tag kAnyTag = 0;

Tag tag_of(pid_t pid) {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  prlimit(pid, RLIMIT_RSS, nullptr, &limit);
  return limit.rlim_cur;
}

bool has_tag(pid_t pid, Tag tag) { return tag == kAnyTag || tag_of(pid) == tag; }

// Every pid except the agent's.
std::vector<pid_t> all_pids() {
  std::vector<pid_t> pids;
  for (const fs::path& entry : fs::directory_iterator("/proc")) {
    const pid_t pid = parse_number<pid_t>(entry.filename().native()).value_or(1);
    if (pid != 1) pids.push_back(pid);
  }
  return pids;
}

std::vector<ProcessStatus> list_processes(Tag tag = kAnyTag) {
  std::vector<ProcessStatus> found;
  for (const pid_t pid : all_pids()) {
    if (!has_tag(pid, tag)) continue;
    if (const auto status = ProcessStatus::of(pid)) found.push_back(*status);
  }
  return found;
}

// The CPU time of the processes that the agent has reaped.
using ReapedCpuTimes = std::map<Tag, Duration>;

class TaggedGroup final : public Group {
 public:
  TaggedGroup(Tag tag, ReapedCpuTimes& reaped_cpu) : tag_(tag), reaped_cpu_(reaped_cpu) {}

  void enter(pid_t pid) const override {
    const rlimit limit{tag_, RLIM_INFINITY};
    if (tag_ != kAnyTag) prlimit(pid, RLIMIT_RSS, &limit, nullptr);
  }
  // gVisor misses a child that is being forked, even for pid -1. A fork bomb grows back from such
  // children unless each pass is quick, so a pass reads no process's status.
  void kill() const override {
    signal_until_none_is_new(SIGKILL, [this] {
      if (tag_ == kAnyTag) ::kill(-1, SIGKILL);
      return pids();
    });
  }
  void remove() const override { reaped_cpu_.erase(tag_); }
  // A process can fork and end after it was listed, so this lists them until none is new.
  [[nodiscard]] bool is_empty() const override {
    std::set<pid_t> seen;
    for (int pass = 0; pass < kMostPasses; ++pass) {
      const size_t before = seen.size();
      for (const pid_t pid : all_pids()) {
        if (seen.insert(pid).second && is_member(pid)) return false;
      }
      if (seen.size() == before) return true;
    }
    return members().empty();  // Another group keeps forking.
  }
  [[nodiscard]] std::vector<pid_t> members() const override {
    std::vector<pid_t> pids = all_pids();
    std::erase_if(pids, [this](pid_t pid) { return !is_member(pid); });
    return pids;
  }
  [[nodiscard]] std::vector<pid_t> pids() const override {
    std::vector<pid_t> pids = all_pids();
    std::erase_if(pids, [this](pid_t pid) { return !has_tag(pid, tag_); });
    return pids;
  }
  // A child's time is rounded down when its parent reaps it, yet the sum must never fall.
  [[nodiscard]] uint64_t cpu_us() const override {
    // Only a cgroup also counts the children that nobody waits for, as when SIGCHLD is ignored.
    static const fs::path kUsage = private_path(wire::kCpuUsage);
    const Duration whole =
        tag_ == kAnyTag ? cpu_time_in(Fd(open(kUsage.c_str(), O_RDONLY | O_CLOEXEC)).get()) : 0s;
    Duration sum = whole > 0s ? whole - cpu_time_of(getpid()) : reaped_cpu_[tag_];
    if (whole == 0s) {
      for (const auto& process : list_processes(tag_)) sum += process.cpu();
    }
    return (highest_cpu_ = std::max(highest_cpu_, sum)) / 1us;
  }

 private:
  [[nodiscard]] bool is_member(pid_t pid) const {
    const auto process = has_tag(pid, tag_) ? ProcessStatus::of(pid) : std::nullopt;
    return process && !process->has_ended();
  }

  Tag tag_;
  ReapedCpuTimes& reaped_cpu_;
  mutable Duration highest_cpu_{};
};

class HostedController : public ResourceController {
 public:
  [[nodiscard]] const Group& all() const override { return all_; }
  [[nodiscard]] std::unique_ptr<Group> group(const std::string& name) const override {
    const Tag tag = (Tag{1} << 62U) | (std::hash<std::string>()(name) >> 2U);
    return std::make_unique<TaggedGroup>(tag, reaped_cpu_);
  }

  [[nodiscard]] std::unique_ptr<Group> group_of(pid_t pid) const override {
    return std::make_unique<TaggedGroup>(tag_of(pid), reaped_cpu_);
  }

  std::optional<WaitResult> reap_next() override {
    siginfo_t next{};
    waitid(P_ALL, 0, &next, WEXITED | WSTOPPED | WNOHANG | WNOWAIT);
    if (next.si_pid == 0) return std::nullopt;
    const Tag tag = tag_of(next.si_pid);
    const auto result = reap(next.si_pid);
    if (!result || WIFSTOPPED(result->status)) return result;
    for (const timeval time : {result->usage.ru_utime, result->usage.ru_stime}) {
      for (const Tag each : {kAnyTag, tag})
        reaped_cpu_[each] += time.tv_sec * 1s + time.tv_usec * 1us;
    }
    return result;
  }

  void kill_only_largest_on_oom() override { kills_only_largest_ = true; }

  [[nodiscard]] uint64_t count_tasks() const override {
    uint64_t count = 0;
    for (const auto& process : list_processes()) count += process.threads;
    return count;
  }
  [[nodiscard]] pid_t last_pid() const override {
    // Pids wrap around, so the newest is the unknown pid that is furthest ahead of the last one.
    const std::set<pid_t> known = std::exchange(known_pids_, {});
    const auto distance = [from = last_pid_](pid_t pid) {
      return static_cast<uint32_t>(pid - from);
    };
    for (const pid_t pid : all_pids()) {
      known_pids_.insert(pid);
      // A pid just behind the last one was still being forked during the previous scan.
      const bool is_new = !known.contains(pid) && distance(pid + 100) > 100;
      if (is_new && distance(pid) > distance(last_pid_)) last_pid_ = pid;
    }
    return last_pid_;
  }

 protected:
  [[nodiscard]] bool kills_only_largest() const { return kills_only_largest_; }

 private:
  mutable ReapedCpuTimes reaped_cpu_;
  TaggedGroup all_{kAnyTag, reaped_cpu_};
  mutable pid_t last_pid_ = 1;  // Must not decrease when a process ends.
  mutable std::set<pid_t> known_pids_;
  bool kills_only_largest_ = false;
};

// The host's kernel kills the largest process.
class ContainerController final : public HostedController {
 public:
  // A partly killed program is of no use, so this kills the remaining processes too.
  void advance(Poller& poller, bool is_busy) override {
    if (!is_busy || kills_only_largest()) return;
    if (Clock::now() >= next_check_) {
      next_check_ = Clock::now() + 10ms;
      if (oom_kills() > 0) all().kill();
    }
    poller.wake_at(next_check_);
  }
  // Linux counts the agent and its parent too.
  void restrict(pid_t pid) const override {
    ResourceController::restrict(pid);
    set_limit(pid, RLIMIT_NPROC, limits().max_processes + 2);
  }
  [[nodiscard]] uint64_t memory_kb() const override {
    uint64_t sum = 0;
    for (const auto& process : list_processes()) sum += process.resident_kb;
    return std::min(sum, limits().memory_mb * kKiB);  // Shared pages were counted repeatedly.
  }
  [[nodiscard]] uint64_t count_oom_kills() const override {
    return numeric_field(read_file_if_any(wire::kOomEvents), "oom_kill ");
  }

 private:
  Clock::time_point next_check_;
};

// The host cannot tell gVisor's processes apart, and gVisor enforces no memory limit. So the agent
// enforces it when the host raises the memory alarm. Polling would cost an idle sandbox much CPU.
class GvisorController final : public HostedController {
 public:
  void advance(Poller& poller, bool is_busy) override {
    if (login().has_root) limit_tasks(poller, is_busy ? kCountInterval : kIdleCountInterval);
    if (Clock::now() < freed_by_) return poller.wake_at(freed_by_);
    poller.watch(wire::kMemoryAlarmFd, POLLIN, [this] {
      if (read_some(wire::kMemoryAlarmFd) == "") fail(Fault::GuestFailure, "the host has gone");
      if (memory_kb() > limits().memory_mb * kKiB) kill_for_memory();
    });
  }
  // gVisor does not count the process that root started.
  void restrict(pid_t pid) const override {
    ResourceController::restrict(pid);
    set_limit(pid, RLIMIT_NPROC, limits().max_processes - 1);
  }
  [[nodiscard]] uint64_t memory_kb() const override {
    return std::max(anonymous_kb(), agent_kb_) - agent_kb_;
  }
  [[nodiscard]] uint64_t count_oom_kills() const override { return kills_; }

 private:
  static constexpr Duration kTimeToFree = 200ms;  // For the memory of a process that was killed.
  static constexpr Duration kCountInterval = 100ms;
  static constexpr Duration kIdleCountInterval = 10s;  // Each count keeps gVisor awake for a while.

  // Includes /dev/shm, but not the scratch space, which is on the host's disk.
  static uint64_t anonymous_kb() { return numeric_field(read_file("/proc/meminfo"), "AnonPages:"); }

  // gVisor counts tasks for each uid, and root can take any. So the newest of too many are killed.
  void limit_tasks(Poller& poller, Duration interval) {
    if (Clock::now() >= last_count_ + interval) {
      last_count_ = Clock::now();
      struct sysinfo machine{};
      sysinfo(&machine);
      if (machine.procs > limits().max_processes + 1) kill_newest();
    }
    poller.wake_at(last_count_ + interval);
  }

  void kill_newest() const {
    auto processes = list_processes();
    std::ranges::sort(processes, {}, &ProcessStatus::pid);
    uint64_t count = 0;
    for (const auto& process : processes) {
      count += process.is_zombie ? 0 : process.threads;
      if (count > limits().max_processes) ::kill(process.pid, SIGKILL);
    }
  }

  void kill_for_memory() {
    const auto processes = list_processes();
    const auto largest = std::ranges::max_element(processes, {}, &ProcessStatus::resident_kb);
    if (largest == processes.end()) return;
    ::kill(kills_only_largest() ? largest->pid : -1, SIGKILL);
    ++kills_;
    freed_by_ = Clock::now() + kTimeToFree;
  }

  uint64_t agent_kb_ = anonymous_kb();
  Clock::time_point freed_by_, last_count_;
  uint64_t kills_ = 0;
};

}  // namespace

std::unique_ptr<ResourceController> make_gvisor_controller() {
  return std::make_unique<GvisorController>();
}
std::unique_ptr<ResourceController> make_container_controller() {
  return std::make_unique<ContainerController>();
}

}  // namespace cloche::guest
