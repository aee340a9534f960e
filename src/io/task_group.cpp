#include "io/task_group.h"

#include "base/error.h"
#include "io/fiber.h"

namespace cloche {
namespace {

Task<> isolated(Task<> task, const Progress& report) {
  try {
    co_await std::move(task);
  } catch (const std::exception& failure) {
    report(cat("a task in the background failed: ", as_error(failure).what()));
  }
}

}  // namespace

void TaskGroup::start(Task<> task) {
  waiting_.push_back(report_ ? isolated(std::move(task), report_) : std::move(task));
  if (runner_ != nullptr) runner_->wake();
}

Task<> TaskGroup::until_fewer_than(size_t count) {
  return task_ended_.until([this, count] { return size() < count; });
}

Task<> TaskGroup::run() {
  runner_ = &Fiber::current();
  std::exception_ptr failure;
  std::list<std::optional<Fiber>> members;
  while (!failure && !runner_->is_cancelled()) {
    // The newest fiber runs first, so the oldest task is launched last.
    for (; !waiting_.empty(); waiting_.pop_back(), ++running_) {
      const auto member = members.emplace(members.end());
      member->emplace(std::move(waiting_.back()), [&, member](Fiber& ended) {
        if (!failure) failure = ended.error();
        members.erase(member);
        --running_;
        task_ended_.notify();
        if (failure || runner_->is_cancelled()) runner_->wake_first();
      });
    }
    co_await Fiber::suspend_shielded();
  }
  for (auto& member : members) member->cancel();  // NOLINT(bugprone-unchecked-optional-access)
  while (running_ > 0) co_await Fiber::suspend_shielded();
  runner_ = nullptr;
  waiting_.clear();
  task_ended_.notify();
  co_await Fiber::end_if_cancelled();
  std::rethrow_exception(failure);
}

}  // namespace cloche
