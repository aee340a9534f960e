#include "jail/jailed_process.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "base/process_status.h"

namespace cloche::jail {
namespace {

// It visits at most `left` processes, however fast they come.
Duration cpu_of_tree(pid_t head, int& left) {  // NOLINT(misc-no-recursion)
  const auto status = --left >= 0 ? ProcessStatus::of(head) : std::nullopt;
  if (!status) return {};
  Duration sum = status->cpu();
  for (const pid_t child : children_of(head)) sum += cpu_of_tree(child, left);
  return sum;
}

// On a busy host, the SIGCONT of a thaw may not have been delivered yet.
bool is_dying_or_stopped(pid_t pid, bool may_be_stopped) {
  const std::string status = read_if_present(cat("/proc/", pid, "/status"));
  const uint64_t pending =
      std::strtoull(std::string(field(status, "ShdPnd:")).c_str(), nullptr, 16);
  const auto bit = [](int signal) { return uint64_t{1} << static_cast<unsigned>(signal - 1); };
  const uint64_t harmless = bit(SIGCONT) | bit(SIGCHLD) | (may_be_stopped ? bit(SIGSTOP) : 0);
  const std::string_view state = field(status, "State:").substr(0, 1);
  return state.find_first_of(may_be_stopped ? "ZX" : "TZX") != std::string_view::npos ||
         (pending & ~harmless) != 0;
}

}  // namespace

Duration JailedProcess::cpu_time() const {
  if (!is_container_) return cpu_time_of(pid_);
  const auto cpu = cgroup_ ? cgroup_->cpu_time() : std::nullopt;
  int most_processes = 512;
  return cpu ? *cpu : cpu_of_tree(pid_, most_processes);
}

uint64_t JailedProcess::memory_peak_kb() const {
  if (is_container_) return cgroup_ ? cgroup_->memory_peak_kb() : 0;
  return numeric_field(read_if_present(cat("/proc/", pid_, "/status")), "VmHWM:");
}

uint64_t JailedProcess::memory_kb() const {
  if (is_container_) return cgroup_ ? cgroup_->memory_kb() : 0;
  const std::string status = read_if_present(cat("/proc/", pid_, "/status"));
  return numeric_field(status, "RssAnon:") + numeric_field(status, "RssShmem:");
}

Duration JailedProcess::code_cpu() const {
  Duration cpu = cpu_time();
  if (!has_daemon_) return cpu;
  for (const pid_t daemon : children_of_thread(pid_, pid_)) cpu -= cpu_time_of(daemon);
  return cpu;
}

// Code with very many threads is assumed to be runnable, because checking them all is slow.
bool JailedProcess::is_runnable() const {
  constexpr size_t kMostThreads = 128;
  if (is_container_ && !cgroup_) return true;
  const auto threads = is_container_ ? cgroup_->threads() : threads_of(pid_);
  return threads.size() > kMostThreads || std::ranges::any_of(threads, cloche::is_runnable);
}

void JailedProcess::set_priority(Priority priority) {
  if (priority != priority_ && cgroup_ && cgroup_->set_priority(priority)) priority_ = priority;
}

fs::path JailedProcess::reach(const fs::path& path) const {
  return cat("/proc/", pid_, "/root", path);
}

Task<> JailedProcess::end() {
  process_->release();
  return until_ended();
}

// A failure is ignored, because it means that the program has exited.
void JailedProcess::set_frozen(bool frozen) {
  if (is_container_) return set_priority(frozen ? Priority::Background : Priority::Admitted);
  syscall(SYS_pidfd_send_signal, pidfd_.get(), frozen ? SIGSTOP : SIGCONT, nullptr, 0);
}

// The children of a daemon's PID 1 are the daemons.
bool JailedProcess::is_killed_or_stopped() const {
  if (is_dying_or_stopped(pid_, false)) return true;
  if (!has_daemon_) return false;
  const auto daemons = children_of_thread(pid_, pid_);
  return daemons.empty() || std::ranges::any_of(daemons, [this](pid_t daemon) {
           return is_dying_or_stopped(daemon, is_suspended_when_idle_);
         });
}

}  // namespace cloche::jail
