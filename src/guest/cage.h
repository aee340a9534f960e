// What holds the user's code: its limits, its usage, and its end.
#pragma once

#include <memory>

#include "guest/poller.h"
#include "guest/process.h"
#include "wire/messages.h"

namespace cloche::guest {

// Processes that are counted and killed together. Children are born into their parent's.
class Group {
 public:
  virtual ~Group() = default;

  // Moves a process in. Zero is the calling one.
  virtual void enter(pid_t pid) const = 0;
  virtual void kill() const = 0;
  // Fails, and does no harm, while it has members.
  virtual void remove() const {}

  [[nodiscard]] virtual bool is_empty() const { return members().empty(); }
  [[nodiscard]] virtual std::vector<pid_t> members() const = 0;
  [[nodiscard]] virtual uint64_t cpu_us() const = 0;
};

class Cage {
 public:
  virtual ~Cage() = default;

  // Nothing of the code's can leave it.
  [[nodiscard]] virtual const Group& all() const = 0;
  // A part of that. The same name gives the same processes.
  [[nodiscard]] virtual std::unique_ptr<Group> group(const std::string& name) const = 0;
  // Reaps any child of the agent, as `reap` does.
  virtual std::optional<Death> next_death() { return reap(); }
  // For a cage that has to watch over a limit itself. `is_busy` while there are jobs.
  virtual void advance(Poller& /*poller*/, bool /*is_busy*/) {}

  void set_limits(const wire::Limits& limits);
  [[nodiscard]] const wire::Limits& limits() const { return limits_; }
  // Applies the limits that belong to a process. Zero is the calling one.
  virtual void restrict(pid_t pid) const;
  // Lifts the limits on rates, under which code can take seconds to die.
  void unthrottle();
  void kill_all();
  // Lifts or restores the limits on the disk's rates alone, and leaves `limits` as they are.
  virtual void throttle_disk(bool /*is_on*/) const {}
  // Raises the limit on the disk, if that is what it takes to have `bytes` free.
  virtual void make_room(uint64_t /*bytes*/) const {}
  // From now on a lack of memory ends the largest process, as on any machine, and not all of them.
  virtual void kill_singly() = 0;
  // Until then: whether a lack of memory ends all of them in one moment.
  [[nodiscard]] virtual bool kills_all_at_once() const { return false; }
  // Keeps a clone's code from running before its kernel has the time and new entropy. gVisor takes
  // both from the host, and needs nothing.
  virtual void set_frozen(bool /*frozen*/) const {}

  [[nodiscard]] virtual bool has_one_task() const = 0;
  // No process that exists has a later pid.
  [[nodiscard]] virtual pid_t last_pid() const = 0;
  // Memory that cannot be reclaimed. The page cache would only show how much was read or written.
  [[nodiscard]] virtual uint64_t memory_kb() const = 0;
  [[nodiscard]] virtual uint64_t oom_kills() const = 0;

 protected:
  virtual void apply(const wire::Limits& /*before*/) {}
  static void set_limit(pid_t pid, __rlimit_resource resource, rlim_t value);

 private:
  wire::Limits limits_;
};

// For a VM.
std::unique_ptr<Cage> make_cgroup_cage();
// For sandboxes that have no cgroups of their own, and whose size the host holds them to.
std::unique_ptr<Cage> make_gvisor_cage();
std::unique_ptr<Cage> make_container_cage();

}  // namespace cloche::guest
