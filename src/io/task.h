// A coroutine that starts when it is awaited, and gives its value or its exception to its awaiter.
//
// No task is detached: each ends before the one that started it. To cancel a task is to destroy it
// at the co_await where it waits. No exception is thrown and no `catch` runs, so all clean-up
// belongs in destructors.
//
// GCC 12 miscompiles a co_await in the condition of an `if` or a loop, and a ternary, a braced
// temporary or a lambda that owns a string in a co_await expression. Give the value a name first.
#pragma once

#include <coroutine>
#include <exception>
#include <optional>
#include <utility>

namespace cloche {

namespace detail {

// Has the event loop resume `next` as soon as the running coroutine has suspended. Symmetric
// transfer would do the same, but it grows the stack in builds without optimisation.
void continue_with(std::coroutine_handle<> next) noexcept;

template <class T>
struct ReturnSlot {
  void return_value(T returned) { value.emplace(std::move(returned)); }
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): the task has ended without an exception.
  T take() { return std::move(*value); }

  std::optional<T> value;
};

template <>
struct ReturnSlot<void> {
  void return_void() {}
  void take() {}
};

}  // namespace detail

template <class T = void>
class [[nodiscard]] Task {
 public:
  // NOLINTBEGIN(readability-convert-member-functions-to-static, readability-identifier-naming)
  struct promise_type : detail::ReturnSlot<T> {
    Task get_return_object() { return Task(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() noexcept { return {}; }
    std::suspend_always final_suspend() noexcept {
      detail::continue_with(awaiter);
      return {};
    }
    void unhandled_exception() { error = std::current_exception(); }

    std::coroutine_handle<> awaiter;
    std::exception_ptr error;
  };

  // The awaiter owns the task, so that a cancellation destroys the innermost coroutine first.
  struct Awaiter {
    [[nodiscard]] bool await_ready() const noexcept { return false; }
    void await_suspend(std::coroutine_handle<> awaiter) noexcept {
      task.handle_.promise().awaiter = awaiter;
      detail::continue_with(task.handle_);
    }
    T await_resume() {
      promise_type& promise = task.handle_.promise();
      if (promise.error) std::rethrow_exception(promise.error);
      return promise.take();
    }

    explicit Awaiter(Task&& awaited) : task(std::move(awaited)) {}
    Task task;
  };
  // NOLINTEND(readability-convert-member-functions-to-static, readability-identifier-naming)

  Task() = default;
  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  Task& operator=(Task other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Task() {
    if (handle_) handle_.destroy();
  }

  Awaiter operator co_await() && { return Awaiter(std::move(*this)); }

 private:
  friend class Fiber;
  using Handle = std::coroutine_handle<promise_type>;
  explicit Task(Handle handle) : handle_(handle) {}

  Handle handle_;
};

}  // namespace cloche
