// Structured concurrency: ways to combine tasks, and to make them wait for one another.
#pragma once

#include <list>
#include <string>
#include <string_view>

#include "io/event_loop.h"

namespace cloche {

class Fiber;

// Ends only by cancellation.
Task<> forever();

// The first task to end cancels the other, and its exception is rethrown. True if `first` won. If
// `first` ends without waiting, `second` never starts.
Task<bool> race(Task<> first, Task<> second);
// A race whose winner does not matter.
Task<> either(Task<> first, Task<> second);
// Runs both tasks to completion. If either task throws, the other is cancelled.
Task<> both(Task<> first, Task<> second);
// Runs `after` however `task` ends, even by cancellation. It is for slow clean-up, for which a
// destructor would have to block the thread.
Task<> followed_by(Task<> task, Task<> after);
// The task runs to its end even if its caller is cancelled, and the cancellation waits for that.
Task<> shielded(Task<> task);
// False if the task was cancelled because its time ran out.
Task<bool> within(Duration limit, Task<> task);

template <class T, class Into>
Task<> assign(Into& result, Task<T> task) {
  result = co_await std::move(task);
}

template <class T>
Task<std::optional<T>> within(Duration limit, Task<T> task) {
  std::optional<T> result;
  co_await within(limit, assign(result, std::move(task)));
  co_return result;
}

// Lets tasks wait for a change to state that they share.
class Condition {
 public:
  Task<> until(std::function<bool()> holds);
  void notify();

 private:
  std::list<Fiber*> waiters_;
};

// A flag that is set once.
class Latch {
 public:
  void set() {
    set_ = true;
    changed_.notify();
  }
  [[nodiscard]] bool is_set() const { return set_; }
  Task<> wait() {
    return changed_.until([this] { return set_; });
  }

 private:
  bool set_ = false;
  Condition changed_;
};

// True if `until_ready` would not have to wait. Only a worker thread may give a `wait`.
bool is_ready(int fd, short events, Duration wait = {});
// The next bytes of any kind of descriptor; "" at the end.
Task<std::string> read_next(int fd);
// Writes to any kind of descriptor without blocking the loop. False if the reader has gone.
Task<bool> write_fully(int fd, std::string_view bytes);

}  // namespace cloche
