// Lets one task cut others short, and keep them from starting again until it is done.
#pragma once

#include "base/async.h"
#include "base/scope_exit.h"

namespace cloche {

class Breaker {
 public:
  // False if the work was cut short.
  Task<bool> guard(Task<> work) {
    co_await changed_.until([this] { return !is_tripped_; });
    ++guarded_;
    const ScopeExit leave([this] {
      --guarded_;
      changed_.notify();
    });
    co_return co_await race(std::move(work), changed_.until([this] { return is_tripped_; }));
  }

  // Starts the work anew after each cut.
  Task<> keep_up(std::function<Task<>()> work) {
    for (bool is_done = false; !is_done;) is_done = co_await guard(work());
  }

  // Calls `meanwhile` once all guarded work has ended.
  Task<> trip(std::function<void()> meanwhile) {
    is_tripped_ = true;
    changed_.notify();
    const ScopeExit leave([this] {
      is_tripped_ = false;
      changed_.notify();
    });
    co_await changed_.until([this] { return guarded_ == 0; });
    meanwhile();
  }

 private:
  size_t guarded_ = 0;
  bool is_tripped_ = false;
  Condition changed_;
};

}  // namespace cloche
