// A resource controller that is a cgroup of the guest's own kernel.
#include "guest/files/private_paths.h"
#include "guest/files/scratch.h"
#include "guest/limits/resource_controller.h"
#include "guest/limits/swap.h"

namespace cloche::guest {
namespace {

constexpr uint64_t kCpuPeriodUs = 100'000;
constexpr Duration kSwapInterval = 100ms;
constexpr Duration kIdleSwapInterval = 1s;

fs::path cgroup_path(const std::string& name) { return private_path("/sys/fs/cgroup/code") / name; }

std::string or_max(uint64_t limit) { return limit == 0 ? "max" : cat(limit); }

// Reads only the start of the file, which has the fields that we need.
std::string read_head(const Fd& file) { return read_at(file.get(), 0, 512); }

class Cgroup final : public Group {
 public:
  explicit Cgroup(const std::string& name) : folder_(cgroup_path(name)) {
    fs::create_directory(folder_);
    procs_ = open_file(folder_ / "cgroup.procs", O_WRONLY);
    kill_ = open_file(folder_ / "cgroup.kill", O_WRONLY);
    events_ = open_file(folder_ / "cgroup.events", O_RDONLY);
    cpu_stat_ = open_file(folder_ / "cpu.stat", O_RDONLY);
  }

  void enter(pid_t pid) const override { write_all(procs_.get(), cat(pid), "cgroup.procs"); }
  void kill() const override { write_all(kill_.get(), "1", "cgroup.kill"); }
  void remove() const override { rmdir(folder_.c_str()); }
  [[nodiscard]] bool is_empty() const override {
    return numeric_field(read_head(events_), "populated ") == 0;
  }
  [[nodiscard]] std::vector<pid_t> members() const override {
    std::vector<pid_t> pids;
    const std::string lines = read_file(folder_ / "cgroup.procs");
    for (const auto line : split(lines, '\n')) {
      if (const auto pid = parse_number<pid_t>(line)) pids.push_back(*pid);
    }
    return pids;
  }
  [[nodiscard]] uint64_t cpu_us() const override {
    return numeric_field(read_head(cpu_stat_), "usage_usec ");
  }

 private:
  fs::path folder_;
  Fd procs_, kill_, events_, cpu_stat_;
};

class CgroupController final : public ResourceController {
 public:
  CgroupController() {
    write_file("/sys/fs/cgroup/cgroup.subtree_control", "+memory +cpu +pids +io");
    // A partly killed program is of no use, so running out of memory kills all of its processes.
    write_file(cgroup_path("memory.oom.group"), "1");
    tasks_ = open_file(cgroup_path("pids.current"), O_RDONLY);
    memory_stat_ = open_file(cgroup_path("memory.stat"), O_RDONLY);
    memory_events_ = open_file(cgroup_path("memory.events"), O_RDONLY);
  }

  [[nodiscard]] const Group& all() const override { return all_; }
  [[nodiscard]] std::unique_ptr<Group> group(const std::string& name) const override {
    return std::make_unique<Cgroup>(name);
  }

  [[nodiscard]] std::unique_ptr<Group> group_of(pid_t pid) const override {
    const std::string lines = read_file_if_any(cat("/proc/", pid, "/cgroup"));
    return group(std::string(field(lines, "0::/code/")));
  }

  void advance(Poller& poller, bool is_busy) override {
    poller.watch(disk_errors_.fd(), POLLIN, [this] { disk_errors_.check(); });
    if (!swap_) return;
    const Duration interval = is_busy ? kSwapInterval : kIdleSwapInterval;
    if (Clock::now() >= last_swap_check_ + interval) charge_for_swap(swap_->used_bytes() / kMiB);
    poller.wake_at(last_swap_check_ + interval);
  }

  void throttle_disk(bool is_on) const override {
    const uint64_t unit = is_on ? kMiB : 0;
    write_file(cgroup_path("io.max"),
               cat(scratch_.device(), " rbps=", or_max(limits().disk_read_mb_s * unit),
                   " wbps=", or_max(limits().disk_write_mb_s * unit)));
  }
  void make_room(uint64_t bytes) const override { scratch_.make_room(bytes); }
  void kill_only_largest_on_oom() override { write_file(cgroup_path("memory.oom.group"), "0"); }
  [[nodiscard]] bool oom_kills_whole_group() const override { return true; }
  void set_frozen(bool frozen) const override {
    write_file(cgroup_path("cgroup.freeze"), frozen ? "1" : "0");
  }

  [[nodiscard]] uint64_t count_tasks() const override {
    return numeric_field(read_head(tasks_), "");
  }
  [[nodiscard]] pid_t last_pid() const override {
    return static_cast<pid_t>(numeric_field(read_at(last_pid_.get(), 0, 15), ""));
  }
  [[nodiscard]] uint64_t memory_kb() const override {
    const std::string lines = read_head(memory_stat_);
    return ((numeric_field(lines, "anon ") + numeric_field(lines, "shmem ")) / kKiB) +
           (swap_used_mb_ * kKiB);
  }
  [[nodiscard]] uint64_t count_oom_kills() const override {
    return numeric_field(read_head(memory_events_), "oom_kill ");
  }

 private:
  // The compressed pages count toward memory_mb, so the cgroup gets only the rest.
  void charge_for_swap(uint64_t used_mb) {
    const uint64_t whole_mb = limits().memory_mb;
    if (std::exchange(swap_used_mb_, used_mb) != used_mb)
      write_file(cgroup_path("memory.max"), cat((whole_mb - std::min(used_mb, whole_mb)) * kMiB));
    last_swap_check_ = Clock::now();
  }

  // Writes only what differs, since every write costs time.
  void apply(const wire::Limits& before) override {
    const wire::Limits& now = limits();
    const auto differs = [&](auto member) { return now.*member != before.*member; };
    using wire::Limits;
    if (differs(&Limits::memory_mb))
      write_file(cgroup_path("memory.max"), or_max(now.memory_mb * kMiB));
    if (differs(&Limits::millicpus)) {
      write_file(cgroup_path("cpu.max"),
                 cat(or_max(now.millicpus * kCpuPeriodUs / 1000), ' ', kCpuPeriodUs));
    }
    if (differs(&Limits::max_processes))
      write_file(cgroup_path("pids.max"), or_max(now.max_processes));
    if (differs(&Limits::swap_mb)) swap_.emplace(now.swap_mb);
    if (differs(&Limits::disk_mb)) scratch_.limit_to(now.disk_mb);
    if (differs(&Limits::disk_read_mb_s) || differs(&Limits::disk_write_mb_s)) throttle_disk(true);
  }

  Cgroup all_{""};
  Scratch scratch_;
  DiskErrors disk_errors_;
  std::optional<Swap> swap_;
  uint64_t swap_used_mb_ = 0;
  Clock::time_point last_swap_check_;
  Fd tasks_, memory_stat_, memory_events_;
  Fd last_pid_ = open_file("/proc/sys/kernel/ns_last_pid", O_RDONLY);
};

}  // namespace

std::unique_ptr<ResourceController> make_cgroup_controller() {
  return std::make_unique<CgroupController>();
}

}  // namespace cloche::guest
