// Structured concurrency on one thread, over Asio's coroutines.
//
// No task is detached: each ends before the one that started it. Cancelling a task makes its
// pending co_await throw, so all clean-up belongs in destructors.
//
// GCC 12 miscompiles a co_await in the condition of an `if` or a loop, and a ternary or a braced
// temporary in a co_await expression. Give the value a name first.
#pragma once

#include <poll.h>

// clang-format off: Boost 1.81 uses std::exchange without including it.
#include <utility>
#include <boost/asio/awaitable.hpp>
// clang-format on
#include <functional>
#include <list>
#include <optional>
#include <string>
#include <string_view>

#include "base/clock.h"

namespace cloche {

template <class T = void>
using Task = boost::asio::awaitable<T>;

// Runs an event loop until the task ends, and rethrows its exception.
void run_to_end(Task<> task);

// True for what a cancelled co_await throws, which a handler must let pass.
bool is_cancellation(const std::exception& exception);

Task<> sleep_for(Duration duration);
// Ends only by cancellation.
Task<> forever();
bool is_ready(int fd, short events);
// Waits for POLLIN, POLLOUT or POLLRDHUP. It changes no flag of the descriptor, which may be
// shared.
Task<> until_ready(int fd, short events);
// Does blocking work on another thread. Cancellation waits for that work.
Task<> off_thread(std::function<void()> work);
// The same for closing large files, which is slow but must not fail. If the host has no thread to
// spare, this one does it.
Task<> free_off_thread(std::function<void()> free);

// The first task to end cancels the other, and its exception is rethrown. True if `first` won.
Task<bool> race(Task<> first, Task<> second);
// A race whose winner does not matter.
Task<> either(Task<> first, Task<> second);
// Runs both to their end, unless one throws, which cancels the other.
Task<> both(Task<> first, Task<> second);
// Runs `after` however `task` ends, even by cancellation. It is for slow clean-up, for which a
// destructor would have to block the thread.
Task<> followed_by(Task<> task, Task<> after);
// A wait may end well although its task has just been cancelled. This throws in that case.
Task<> heed_cancellation();
// Cancellation waits for the task, which does not hear of it.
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
  std::list<std::function<void()>> waiters_;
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

// The next bytes of any kind of descriptor; "" at the end.
Task<std::string> read_next(int fd);
// Writes to any kind of descriptor without blocking the loop. False if the reader has gone.
Task<bool> write_fully(int fd, std::string_view bytes);

}  // namespace cloche
