#include "guest/cage.h"

#include <sys/resource.h>
#include <unistd.h>

#include "base/error.h"

namespace cloche::guest {
namespace {

constexpr uint64_t kCpuPeriodUs = 100'000;

fs::path control(const char* name) { return fs::path("/sys/fs/cgroup/code") / name; }

std::string or_max(uint64_t limit) { return limit == 0 ? "max" : cat(limit); }

// The fields that are wanted come first.
std::string current(const Fd& file) { return read_at(file.get(), 0, 512); }

}  // namespace

Group::Group(const std::string& name) : folder_("/sys/fs/cgroup/" + name) {
  fs::create_directory(folder_);
  procs_ = open_file(folder_ / "cgroup.procs", O_WRONLY);
  kill_ = open_file(folder_ / "cgroup.kill", O_WRONLY);
  events_ = open_file(folder_ / "cgroup.events", O_RDONLY);
  cpu_stat_ = open_file(folder_ / "cpu.stat", O_RDONLY);
}

void Group::enter(pid_t pid) const { write_all(procs_.get(), cat(pid), "cgroup.procs"); }

void Group::kill() const { write_all(kill_.get(), "1", "cgroup.kill"); }

void Group::remove() const { rmdir(folder_.c_str()); }

bool Group::is_empty() const { return numeric_field(current(events_), "populated ") == 0; }

std::vector<pid_t> Group::members() const {
  std::vector<pid_t> pids;
  const std::string lines = read_file(folder_ / "cgroup.procs");
  for (const auto line : split(lines, '\n')) {
    if (const auto pid = parse_number<pid_t>(line)) pids.push_back(*pid);
  }
  return pids;
}

uint64_t Group::cpu_us() const { return numeric_field(current(cpu_stat_), "usage_usec "); }

Cage::Cage() : Group("code") {
  write_file("/sys/fs/cgroup/cgroup.subtree_control", "+memory +cpu +pids +io");
  // Half a program is of no use, so running out of memory ends all of it.
  write_file(control("memory.oom.group"), "1");
  tasks_ = open_file(control("pids.current"), O_RDONLY);
  memory_stat_ = open_file(control("memory.stat"), O_RDONLY);
  memory_events_ = open_file(control("memory.events"), O_RDONLY);
}

void Cage::set_limits(const wire::Limits& limits) {
  const auto differs = [&](auto member) { return limits.*member != limits_.*member; };
  using wire::Limits;
  if (differs(&Limits::memory_mb)) {
    write_file(control("memory.max"), or_max(limits.memory_mb * kMiB));
  }
  if (differs(&Limits::millicpus)) {
    write_file(control("cpu.max"),
               cat(or_max(limits.millicpus * kCpuPeriodUs / 1000), ' ', kCpuPeriodUs));
  }
  if (differs(&Limits::max_processes))
    write_file(control("pids.max"), or_max(limits.max_processes));
  if (differs(&Limits::disk_mb)) scratch_.limit_to(limits.disk_mb);
  const bool rates_differ = differs(&Limits::disk_read_mb_s) || differs(&Limits::disk_write_mb_s);
  limits_ = limits;
  if (rates_differ) throttle_disk(true);
}

void Cage::throttle_disk(bool is_on) const {
  const uint64_t unit = is_on ? kMiB : 0;
  write_file(control("io.max"),
             cat(scratch_.device(), " rbps=", or_max(limits_.disk_read_mb_s * unit),
                 " wbps=", or_max(limits_.disk_write_mb_s * unit)));
}

void Cage::kill_singly() { write_file(control("memory.oom.group"), "0"); }

void Cage::set_frozen(bool frozen) { write_file(control("cgroup.freeze"), frozen ? "1" : "0"); }

void Cage::restrict(pid_t pid) const {
  const auto set = [&](auto resource, rlim_t value) {
    const rlimit limit{value, value};
    // A process that has just died needs no limits.
    if (prlimit(pid, resource, &limit, nullptr) < 0 && errno != ESRCH) {
      fail_system(errno, "limit a process");
    }
  };
  if (limits_.open_files != 0) set(RLIMIT_NOFILE, limits_.open_files);
  if (limits_.file_mb != 0) set(RLIMIT_FSIZE, limits_.file_mb * kMiB);
}

void Cage::unthrottle() {
  wire::Limits free = limits_;
  free.millicpus = free.disk_read_mb_s = free.disk_write_mb_s = 0;
  set_limits(free);
}

void Cage::kill_all() {
  kill();
  unthrottle();
}

bool Cage::has_one_task() const { return current(tasks_) == "1\n"; }

uint64_t Cage::memory_kb() const {
  const std::string lines = current(memory_stat_);
  return (numeric_field(lines, "anon ") + numeric_field(lines, "shmem ")) / kKiB;
}

uint64_t Cage::oom_kills() const { return numeric_field(current(memory_events_), "oom_kill "); }

}  // namespace cloche::guest
