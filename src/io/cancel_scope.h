// Lets one task cancel a set of tasks, and keeps them from restarting until it has finished.
#pragma once

#include "base/scope_exit.h"
#include "io/async.h"

namespace cloche {

class CancelScope {
 public:
  // False if the work was cancelled.
  Task<bool> run(Task<> work) {
    co_await changed_.until([this] { return !is_cancelling_; });
    ++running_;
    const ScopeExit leave([this] {
      --running_;
      changed_.notify();
    });
    co_return co_await race(std::move(work), changed_.until([this] { return is_cancelling_; }));
  }

  Task<> restart_after_cancel(std::function<Task<>()> work) {
    for (bool is_done = false; !is_done;) is_done = co_await run(work());
  }

  // Calls `action` once all the work in the scope has ended.
  Task<> cancel_then(std::function<void()> action) {
    is_cancelling_ = true;
    changed_.notify();
    const ScopeExit leave([this] {
      is_cancelling_ = false;
      changed_.notify();
    });
    co_await changed_.until([this] { return running_ == 0; });
    action();
  }

 private:
  size_t running_ = 0;
  bool is_cancelling_ = false;
  Condition changed_;
};

}  // namespace cloche
