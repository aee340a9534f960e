// A cage that is a whole pid namespace: every process but the agent is the code's.
//
// A group is a mark that children inherit: a soft RLIMIT_RSS, which no kernel acts on. Code that
// changes that limit leaves its group, though never the cage.
#include <sys/sysinfo.h>
#include <sys/wait.h>

#include <csignal>
#include <map>
#include <set>

#include "base/process_status.h"
#include "guest/cage.h"
#include "guest/habitat.h"

namespace cloche::guest {
namespace {

using Mark = rlim_t;
constexpr Mark kAnyMark = 0;
constexpr int kMostSweeps = 100;
constexpr Duration kBusyWatch = 10ms;
constexpr Duration kIdleWatch = 250ms;
constexpr Duration kTimeToFree = 200ms;  // For the memory of a process that was killed.

Mark mark_of(pid_t pid) {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  prlimit(pid, RLIMIT_RSS, nullptr, &limit);
  return limit.rlim_cur;
}

std::vector<ProcessStatus> census(Mark mark = kAnyMark) {
  std::vector<ProcessStatus> found;
  for (const fs::path& entry : fs::directory_iterator("/proc")) {
    const pid_t pid = parse_number<pid_t>(entry.filename().native()).value_or(1);
    if (pid == 1 || (mark != kAnyMark && mark_of(pid) != mark)) continue;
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
    Duration sum = ledger_[mark_];
    for (const auto& process : census(mark_)) sum += process.cpu();
    return (most_cpu_ = std::max(most_cpu_, sum)) / 1us;
  }

 private:
  Mark mark_;
  Ledger& ledger_;
  mutable Duration most_cpu_{};
};

// The sandbox's own pages, with those of its files.
uint64_t gvisor_memory_kb() { return numeric_field(read_file("/proc/meminfo"), "AnonPages:"); }

// Far quicker to ask, but it also counts what is mapped from the image.
bool gvisor_may_hold(uint64_t bytes) {
  struct sysinfo machine{};
  sysinfo(&machine);
  return (machine.totalram - machine.freeram) * machine.mem_unit > bytes;
}

class HostedCage final : public Cage {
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

  // The host's kernel kills a container's largest process. It cannot tell those of gVisor apart.
  void advance(Poller& poller, bool is_busy) override {
    if (!is_busy && !kills_singly_) return;
    const Duration interval = is_busy ? kBusyWatch : kIdleWatch;
    if (Clock::now() >= last_look_ + interval) {
      last_look_ = Clock::now();
      const uint64_t most = limits().memory_mb * kMiB;
      if (is_gvisor_ && gvisor_may_hold(most) && memory_kb() * kKiB > most) kill_largest();
      const uint64_t kills = oom_kills();
      if (std::exchange(kills_seen_, kills) != kills && !kills_singly_) all_.kill();
    }
    poller.wake_at(last_look_ + interval);
  }

  // Linux counts the agent and its parent too. gVisor leaves out a process that root has started.
  void restrict(pid_t pid) const override {
    Cage::restrict(pid);
    const rlim_t most = limits().max_processes;
    set_limit(pid, RLIMIT_NPROC, is_gvisor_ ? most - 1 : most + 2);
  }
  void kill_singly() override { kills_singly_ = true; }
  void set_frozen(bool /*frozen*/) const override {
    fail(Fault::GuestFailure, "only a VM can be saved");
  }

  [[nodiscard]] bool has_one_task() const override {
    const auto processes = census();
    return processes.size() == 1 && processes[0].threads == 1;
  }
  [[nodiscard]] pid_t last_pid() const override {
    // Pids wrap around, so the newest is the stranger that is furthest ahead of the last.
    const std::set<pid_t> known = std::exchange(known_pids_, {});
    const auto lead = [from = last_pid_](pid_t pid) { return static_cast<uint32_t>(pid - from); };
    for (const auto& process : census()) {
      known_pids_.insert(process.pid);
      // One that is only just behind was being forked during the last census.
      const bool is_new = !known.contains(process.pid) && lead(process.pid + 100) > 100;
      if (is_new && lead(process.pid) > lead(last_pid_)) last_pid_ = process.pid;
    }
    return last_pid_;
  }
  [[nodiscard]] uint64_t memory_kb() const override {
    if (is_gvisor_) return gvisor_memory_kb();
    uint64_t sum = 0;
    for (const auto& process : census()) sum += process.resident_kb;
    return std::min(sum, limits().memory_mb * kKiB);  // Shared pages have counted many times.
  }
  [[nodiscard]] uint64_t oom_kills() const override {
    return is_gvisor_ ? own_kills_ : numeric_field(read_file_if_any(wire::kOomEvents), "oom_kill ");
  }

 private:
  void kill_largest() {
    const auto processes = census();
    const auto largest = std::ranges::max_element(processes, {}, &ProcessStatus::resident_kb);
    if (largest == processes.end()) return;
    ::kill(largest->pid, SIGKILL);
    ++own_kills_;
    last_look_ += kTimeToFree;
  }

  bool is_gvisor_ = habitat() == Habitat::Gvisor;
  mutable Ledger ledger_;
  Marked all_{kAnyMark, ledger_};
  mutable pid_t last_pid_ = 1;  // It must not fall when a process ends.
  mutable std::set<pid_t> known_pids_;
  bool kills_singly_ = false;
  uint64_t own_kills_ = 0, kills_seen_ = 0;
  Clock::time_point last_look_;
};

}  // namespace

std::unique_ptr<Cage> make_hosted_cage() { return std::make_unique<HostedCage>(); }

}  // namespace cloche::guest
