// A cage that is a whole pid namespace: every process but the agent is the code's.
//
// A group is a mark that children inherit: a soft RLIMIT_RSS, which no kernel acts on. Code that
// changes that limit leaves its group, though never the cage.
#include <sys/wait.h>

#include <csignal>
#include <map>
#include <set>

#include "base/process_status.h"
#include "guest/cage.h"
#include "wire/kit.h"

namespace cloche::guest {
namespace {

using Mark = rlim_t;
constexpr Mark kAnyMark = 0;
constexpr int kMostSweeps = 100;

Mark mark_of(pid_t pid) {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  prlimit(pid, RLIMIT_RSS, nullptr, &limit);
  return limit.rlim_cur;
}

// All but the agent's.
std::vector<pid_t> all_pids() {
  std::vector<pid_t> pids;
  for (const fs::path& entry : fs::directory_iterator("/proc")) {
    const pid_t pid = parse_number<pid_t>(entry.filename().native()).value_or(1);
    if (pid != 1) pids.push_back(pid);
  }
  return pids;
}

std::vector<ProcessStatus> census(Mark mark = kAnyMark) {
  std::vector<ProcessStatus> found;
  for (const pid_t pid : all_pids()) {
    if (mark != kAnyMark && mark_of(pid) != mark) continue;
    if (const auto status = ProcessStatus::of(pid)) found.push_back(*status);
  }
  return found;
}

// The CPU time of the processes that the agent has reaped.
using Ledger = std::map<Mark, Duration>;

class Marked final : public Group {
 public:
  Marked(Mark mark, Ledger& ledger) : mark_(mark), ledger_(ledger) {}

  void enter(pid_t pid) const override {
    const rlimit limit{mark_, RLIM_INFINITY};
    if (mark_ != kAnyMark) prlimit(pid, RLIMIT_RSS, &limit, nullptr);
  }
  void kill() const override {
    if (mark_ == kAnyMark) ::kill(-1, SIGKILL);
    std::set<pid_t> killed;
    for (int sweep = 0; sweep < kMostSweeps; ++sweep) {
      const size_t before = killed.size();
      for (const pid_t pid : members()) {
        if (killed.insert(pid).second) ::kill(pid, SIGKILL);
      }
      if (killed.size() == before) return;
    }
  }
  void remove() const override { ledger_.erase(mark_); }
  [[nodiscard]] std::vector<pid_t> members() const override {
    std::vector<pid_t> pids;
    for (const auto& process : census(mark_)) {
      if (!process.is_zombie || process.threads > 1) pids.push_back(process.pid);
    }
    return pids;
  }
  // A child's time is rounded down when its parent reaps it, yet the sum must never fall.
  [[nodiscard]] uint64_t cpu_us() const override {
    // Only a cgroup also counts the children that nobody waits for, as when SIGCHLD is ignored.
    const Duration whole = mark_ == kAnyMark ? cpu_time_in(wire::kCpuUsage) : 0s;
    Duration sum = whole > 0s ? whole - cpu_time_of(getpid()) : ledger_[mark_];
    if (whole == 0s) {
      for (const auto& process : census(mark_)) sum += process.cpu();
    }
    return (most_cpu_ = std::max(most_cpu_, sum)) / 1us;
  }

 private:
  Mark mark_;
  Ledger& ledger_;
  mutable Duration most_cpu_{};
};

class HostedCage : public Cage {
 public:
  [[nodiscard]] const Group& all() const override { return all_; }
  [[nodiscard]] std::unique_ptr<Group> group(const std::string& name) const override {
    const Mark mark = (Mark{1} << 62U) | (std::hash<std::string>()(name) >> 2U);
    return std::make_unique<Marked>(mark, ledger_);
  }

  std::optional<Death> next_death() override {
    siginfo_t next{};
    waitid(P_ALL, 0, &next, WEXITED | WSTOPPED | WNOHANG | WNOWAIT);
    if (next.si_pid == 0) return std::nullopt;
    const Mark mark = mark_of(next.si_pid);
    const auto death = reap(next.si_pid);
    if (!death || WIFSTOPPED(death->status)) return death;
    for (const timeval time : {death->usage.ru_utime, death->usage.ru_stime}) {
      for (const Mark each : {kAnyMark, mark})
        ledger_[each] += time.tv_sec * 1s + time.tv_usec * 1us;
    }
    return death;
  }

  void kill_singly() override { kills_singly_ = true; }

  [[nodiscard]] bool has_one_task() const override {
    const auto processes = census();
    return processes.size() == 1 && processes[0].threads == 1;
  }
  [[nodiscard]] pid_t last_pid() const override {
    // Pids wrap around, so the newest is the stranger that is furthest ahead of the last.
    const std::set<pid_t> known = std::exchange(known_pids_, {});
    const auto lead = [from = last_pid_](pid_t pid) { return static_cast<uint32_t>(pid - from); };
    for (const pid_t pid : all_pids()) {
      known_pids_.insert(pid);
      // One that is only just behind was being forked during the last census.
      const bool is_new = !known.contains(pid) && lead(pid + 100) > 100;
      if (is_new && lead(pid) > lead(last_pid_)) last_pid_ = pid;
    }
    return last_pid_;
  }

 protected:
  [[nodiscard]] bool kills_singly() const { return kills_singly_; }

 private:
  mutable Ledger ledger_;
  Marked all_{kAnyMark, ledger_};
  mutable pid_t last_pid_ = 1;  // It must not fall when a process ends.
  mutable std::set<pid_t> known_pids_;
  bool kills_singly_ = false;
};

// The host's kernel kills the largest process.
class ContainerCage final : public HostedCage {
 public:
  // Half a program is of no use, so the rest of it follows.
  void advance(Poller& poller, bool is_busy) override {
    if (!is_busy || kills_singly()) return;
    if (Clock::now() >= next_look_) {
      next_look_ = Clock::now() + 10ms;
      if (oom_kills() > 0) all().kill();
    }
    poller.wake_at(next_look_);
  }
  // Linux counts the agent and its parent too.
  void restrict(pid_t pid) const override {
    Cage::restrict(pid);
    set_limit(pid, RLIMIT_NPROC, limits().max_processes + 2);
  }
  [[nodiscard]] uint64_t memory_kb() const override {
    uint64_t sum = 0;
    for (const auto& process : census()) sum += process.resident_kb;
    return std::min(sum, limits().memory_mb * kKiB);  // Shared pages have counted many times.
  }
  [[nodiscard]] uint64_t oom_kills() const override {
    return numeric_field(read_file_if_any(wire::kOomEvents), "oom_kill ");
  }

 private:
  Clock::time_point next_look_;
};

// The host cannot tell gVisor's processes apart, and gVisor enforces no limit. So the agent does,
// when the host sounds the alarm. To keep looking by itself would cost an idle sandbox much CPU.
class GvisorCage final : public HostedCage {
 public:
  void advance(Poller& poller, bool /*is_busy*/) override {
    if (Clock::now() < freed_by_) return poller.wake_at(freed_by_);
    poller.watch(wire::kMemoryAlarmFd, POLLIN, [this] {
      if (read_some(wire::kMemoryAlarmFd) == "") fail(Fault::GuestFailure, "the host has gone");
      if (memory_kb() > limits().memory_mb * kKiB) kill_for_memory();
    });
  }
  // gVisor leaves out a process that root has started.
  void restrict(pid_t pid) const override {
    Cage::restrict(pid);
    set_limit(pid, RLIMIT_NPROC, limits().max_processes - 1);
  }
  [[nodiscard]] uint64_t memory_kb() const override {
    return std::max(anonymous_kb(), own_kb_) - own_kb_;
  }
  [[nodiscard]] uint64_t oom_kills() const override { return kills_; }

 private:
  static constexpr Duration kTimeToFree = 200ms;  // For the memory of a process that was killed.

  // With /dev/shm, and without the scratch space, which is on the host's disk.
  static uint64_t anonymous_kb() { return numeric_field(read_file("/proc/meminfo"), "AnonPages:"); }

  void kill_for_memory() {
    const auto processes = census();
    const auto largest = std::ranges::max_element(processes, {}, &ProcessStatus::resident_kb);
    if (largest == processes.end()) return;
    ::kill(kills_singly() ? largest->pid : -1, SIGKILL);
    ++kills_;
    freed_by_ = Clock::now() + kTimeToFree;
  }

  uint64_t own_kb_ = anonymous_kb();
  Clock::time_point freed_by_;
  uint64_t kills_ = 0;
};

}  // namespace

std::unique_ptr<Cage> make_gvisor_cage() { return std::make_unique<GvisorCage>(); }
std::unique_ptr<Cage> make_container_cage() { return std::make_unique<ContainerCage>(); }

}  // namespace cloche::guest
