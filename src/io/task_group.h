// A changing set of tasks, such as connections, under one parent task that outlives them all.
#pragma once

#include <deque>

#include "base/progress.h"
#include "io/async.h"

namespace cloche {

class TaskGroup {
 public:
  // A task that throws ends the whole group.
  TaskGroup() = default;
  // A task that throws does not affect the others. Its error goes to `report`.
  explicit TaskGroup(Progress report) : report_(std::move(report)) {}

  // The task begins once `run` gets its turn, so never inside this call.
  void start(Task<> task);
  // Ends only when it is cancelled or a task throws, and then after all of its tasks have ended.
  // It can then be run again.
  Task<> run();

  [[nodiscard]] size_t size() const { return waiting_.size() + running_; }
  Task<> until_fewer_than(size_t count);

 private:
  Progress report_;
  std::deque<Task<>> waiting_;
  size_t running_ = 0;
  Fiber* runner_ = nullptr;  // Null outside `run`.
  Condition task_ended_;
};

}  // namespace cloche
