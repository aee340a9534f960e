// The cgroup that holds the user's code: its limits, its usage, and its end.
#pragma once

#include "base/fd.h"
#include "guest/scratch.h"
#include "wire/messages.h"

namespace cloche::guest {

// Processes that are counted and killed together, whatever they do to hide.
class Group {
 public:
  // `name` is its path among the cgroups. It is made if need be.
  explicit Group(const std::string& name);

  // Moves a process in: by default, the calling one.
  void enter(pid_t pid = 0) const;
  void kill() const;
  // Fails, and does no harm, while it has members.
  void remove() const;

  [[nodiscard]] bool is_empty() const;
  [[nodiscard]] std::vector<pid_t> members() const;
  [[nodiscard]] uint64_t cpu_us() const;

 private:
  fs::path folder_;
  Fd procs_, kill_, events_, cpu_stat_;
};

class Cage : public Group {
 public:
  Cage();

  // Writes only what differs from the limits in force, since every write costs time.
  void set_limits(const wire::Limits& limits);
  [[nodiscard]] const wire::Limits& limits() const { return limits_; }

  [[nodiscard]] const Scratch& scratch() const { return scratch_; }

  // From now on a lack of memory ends the largest process, as on any machine, and not all of them.
  static void kill_singly();
  static void set_frozen(bool frozen);
  // Applies the limits that belong to a process rather than to the cgroup.
  void restrict(pid_t pid) const;
  // Lifts the limits on rates, under which code can take seconds to die.
  void unthrottle();
  void kill_all();
  // Lifts or restores the limits on the disk's rates alone, and leaves `limits` as they are.
  void throttle_disk(bool is_on) const;

  [[nodiscard]] bool has_one_task() const;
  // Memory that cannot be reclaimed. The page cache would only show how much was read or written.
  [[nodiscard]] uint64_t memory_kb() const;
  [[nodiscard]] uint64_t oom_kills() const;

 private:
  Scratch scratch_;
  wire::Limits limits_;
  Fd tasks_, memory_stat_, memory_events_;
};

}  // namespace cloche::guest
