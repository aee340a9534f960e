// A task that runs beside others, together with the chain of tasks that it is awaiting. Only the
// files of this folder use it.
#pragma once

#include <boost/intrusive/list.hpp>
#include <functional>

#include "io/task.h"

namespace cloche {

class Fiber : public boost::intrusive::list_base_hook<
                  boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
 public:
  // Suspends the running fiber until something calls its `wake`.
  class Suspension : public std::suspend_always {
   public:
    explicit Suspension(bool is_shielded) : is_shielded_(is_shielded) {}
    void await_suspend(std::coroutine_handle<> handle) const noexcept;

   private:
    bool is_shielded_;
  };

  // The fiber runs next, ahead of all others. `on_end` may destroy it.
  Fiber(Task<> task, std::function<void(Fiber&)> on_end);
  Fiber(const Fiber&) = delete;

  static Fiber& current();
  // A cancellation destroys the fiber's tasks at this point.
  static Suspension suspend() { return Suspension(false); }
  // A cancellation only wakes the fiber. It must then finish its wait, and `end_if_cancelled`.
  static Suspension suspend_shielded() { return Suspension(true); }
  static Task<> end_if_cancelled();
  // Runs fibers in the order in which they were woken, up to `most`. False if none is left ready.
  static bool run_ready(size_t most);

  void wake();
  // Wakes the fiber ahead of all others, so that none runs between a parent and its children.
  void wake_first();
  void cancel();

  [[nodiscard]] bool is_cancelled() const { return is_cancelled_; }
  [[nodiscard]] bool has_ended() const { return !task_.handle_; }
  // Null unless its task has thrown.
  [[nodiscard]] const std::exception_ptr& error() const { return error_; }

 private:
  friend void detail::continue_with(std::coroutine_handle<> next) noexcept;
  void run();

  Task<> task_;
  std::function<void(Fiber&)> on_end_;
  std::coroutine_handle<> next_, suspended_;
  std::exception_ptr error_;
  bool is_cancelled_ = false;
  bool is_shielded_ = false;
};

}  // namespace cloche
