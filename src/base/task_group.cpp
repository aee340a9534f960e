#include "base/task_group.h"

#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/cancellation_signal.hpp>
#include <boost/asio/co_spawn.hpp>

#include "base/error.h"

namespace cloche {

namespace asio = boost::asio;

namespace {

Task<> isolated(Task<> task, const Progress& report) {
  try {
    co_await std::move(task);
  } catch (const std::exception& failure) {
    if (is_cancellation(failure)) throw;
    report(cat("a task in the background failed: ", as_error(failure).what()));
  }
}

}  // namespace

struct TaskGroup::Member {
  asio::cancellation_signal cancel;
};

TaskGroup::TaskGroup() = default;
TaskGroup::TaskGroup(Progress report) : report_(std::move(report)) {}
TaskGroup::~TaskGroup() = default;

void TaskGroup::start(Task<> task) {
  waiting_.push_back(report_ ? isolated(std::move(task), report_) : std::move(task));
  changed_.notify();
}

Task<> TaskGroup::until_fewer_than(size_t count) {
  return changed_.until([this, count] { return size() < count; });
}

Task<> TaskGroup::launch_all() {
  const auto executor = co_await asio::this_coro::executor;
  while (!failure_) {
    co_await changed_.until([this] { return failure_ || !waiting_.empty() || !ended_.empty(); });
    ended_.clear();  // Not in `on_end`: Asio holds on to the signal until that returns.
    while (!waiting_.empty()) {
      Task<> task = std::move(waiting_.front());
      waiting_.pop_front();
      ++running_;
      const auto member = members_.emplace(members_.end());
      const auto on_end = [this, member](const std::exception_ptr& error) {
        if (!failure_) failure_ = error;
        ended_.splice(ended_.end(), members_, member);
        --running_;
        changed_.notify();
      };
      asio::co_spawn(executor, std::move(task),
                     asio::bind_cancellation_slot(member->cancel.slot(), on_end));
    }
  }
}

Task<> TaskGroup::run() {
  try {
    co_await launch_all();
  } catch (...) {
    failure_ = std::current_exception();
  }
  co_await asio::this_coro::throw_if_cancelled(false);
  for (Member& member : members_) member.cancel.emit(asio::cancellation_type::terminal);
  co_await changed_.until([this] { return running_ == 0; });
  co_await asio::this_coro::throw_if_cancelled(true);
  waiting_.clear();
  std::rethrow_exception(std::exchange(failure_, nullptr));
}

}  // namespace cloche
