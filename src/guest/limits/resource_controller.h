// Limits, measures and kills the processes of the user's code.
#pragma once

#include <memory>
#include <set>

#include "guest/exec/process.h"
#include "guest/poller.h"
#include "wire/messages.h"

namespace cloche::guest {

// Processes that are counted and killed together. A child starts in its parent's group.
class Group {
 public:
  virtual ~Group() = default;

  // Moves a process into the group. Zero means the calling process.
  virtual void enter(pid_t pid) const = 0;
  virtual void kill() const = 0;
  // Does nothing while the group has members.
  virtual void remove() const {}

  [[nodiscard]] virtual bool is_empty() const { return members().empty(); }
  [[nodiscard]] virtual std::vector<pid_t> members() const = 0;
  // Quicker than `members`, but may include processes that have ended.
  [[nodiscard]] virtual std::vector<pid_t> pids() const { return members(); }
  [[nodiscard]] virtual uint64_t cpu_us() const = 0;
};

// For a search of processes that may keep forking.
inline constexpr int kMostPasses = 100;

// Signals each listed process once, and lists them again in case they have forked. Returns them
// all.
std::set<pid_t> signal_until_none_is_new(int signal,
                                         const std::function<std::vector<pid_t>()>& list);

class ResourceController {
 public:
  virtual ~ResourceController() = default;

  // The group of all the code's processes, which none can leave.
  [[nodiscard]] virtual const Group& all() const = 0;
  // A subgroup of `all()`. The same name gives the same processes.
  [[nodiscard]] virtual std::unique_ptr<Group> group(const std::string& name) const = 0;
  // The group that a process is in.
  [[nodiscard]] virtual std::unique_ptr<Group> group_of(pid_t pid) const = 0;
  // For `spawn`: puts the child in the group, under the per-process limits.
  [[nodiscard]] std::function<void()> confinement(const Group& group) const {
    return [this, &group] {
      group.enter(0);
      restrict(0);
    };
  }
  // Reaps any child of the agent, as `reap` does.
  virtual std::optional<WaitResult> reap_next() { return reap(); }
  // For a controller that must enforce a limit itself. `is_busy` is true while there are jobs.
  virtual void advance(Poller& /*poller*/, bool /*is_busy*/) {}

  void set_limits(const wire::Limits& limits);
  [[nodiscard]] const wire::Limits& limits() const { return limits_; }
  // Applies the per-process limits. Zero means the calling process.
  virtual void restrict(pid_t pid) const;
  // Lifts the CPU and disk rate limits, under which killed code can take seconds to exit.
  void unthrottle();
  void kill_all();
  // Lifts or restores only the disk rate limits, without changing `limits`.
  virtual void throttle_disk(bool /*is_on*/) const {}
  // Raises the disk limit if necessary, so that `bytes` are free.
  virtual void make_room(uint64_t /*bytes*/) const {}
  // From now on, running out of memory kills only the largest process, as on any machine.
  virtual void kill_only_largest_on_oom() = 0;
  // Whether, before that call, running out of memory kills all processes at the same moment.
  [[nodiscard]] virtual bool oom_kills_whole_group() const { return false; }
  // Keeps a clone's code from running before its kernel has the time and new entropy. gVisor takes
  // both from the host, and needs nothing.
  virtual void set_frozen(bool /*frozen*/) const {}

  // The code's processes and threads.
  [[nodiscard]] virtual uint64_t count_tasks() const = 0;
  // No process that exists has a later pid.
  [[nodiscard]] virtual pid_t last_pid() const = 0;
  // Memory that cannot be reclaimed. The page cache would only show how much was read or written.
  [[nodiscard]] virtual uint64_t memory_kb() const = 0;
  [[nodiscard]] uint64_t oom_kills() const { return count_oom_kills() - forgotten_kills_; }
  void forget_oom_kills() { forgotten_kills_ = count_oom_kills(); }

 protected:
  [[nodiscard]] virtual uint64_t count_oom_kills() const = 0;
  virtual void apply(const wire::Limits& /*before*/) {}
  static void set_limit(pid_t pid, __rlimit_resource resource, rlim_t value);

 private:
  wire::Limits limits_;
  uint64_t forgotten_kills_ = 0;
};

// For a VM.
std::unique_ptr<ResourceController> make_cgroup_controller();
// For sandboxes that have no cgroups of their own. The host's cgroups enforce their size.
std::unique_ptr<ResourceController> make_gvisor_controller();
std::unique_ptr<ResourceController> make_container_controller();

}  // namespace cloche::guest
