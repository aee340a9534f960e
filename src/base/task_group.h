// Tasks that come and go, such as connections, beneath one that outlives them all.
#pragma once

#include <deque>
#include <exception>
#include <memory>

#include "base/async.h"
#include "base/progress.h"

namespace cloche {

class TaskGroup {
 public:
  // A task that throws ends the whole group.
  TaskGroup();
  // A task that throws ends alone, and `report` is told.
  explicit TaskGroup(Progress report);
  ~TaskGroup();

  // The task begins once `run` gets its turn, so never inside this call.
  void start(Task<> task);
  // Ends only when it is cancelled or a task throws, and then after all of its tasks have ended.
  // It can then be run again.
  Task<> run();

  [[nodiscard]] size_t size() const { return waiting_.size() + running_; }
  Task<> until_fewer_than(size_t count);

 private:
  struct Member;
  Task<> launch_all();

  Progress report_;
  std::deque<Task<>> waiting_;
  std::list<Member> members_, ended_;
  size_t running_ = 0;
  std::exception_ptr failure_;
  Condition changed_;
};

}  // namespace cloche
