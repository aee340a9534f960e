#include "io/fiber.h"

namespace cloche {
namespace {

// These are thread-local, because there is no other way to pass context to a coroutine.
thread_local boost::intrusive::list<Fiber, boost::intrusive::constant_time_size<false>>
    ready_fibers;
thread_local Fiber* running_fiber = nullptr;

}  // namespace

void detail::continue_with(std::coroutine_handle<> next) noexcept { running_fiber->next_ = next; }

void Fiber::Suspension::await_suspend(std::coroutine_handle<> handle) const noexcept {
  running_fiber->suspended_ = handle;
  running_fiber->is_shielded_ = is_shielded_;
}

Fiber::Fiber(Task<> task, std::function<void(Fiber&)> on_end)
    : task_(std::move(task)), on_end_(std::move(on_end)), suspended_(task_.handle_) {
  wake_first();
}

Fiber& Fiber::current() { return *running_fiber; }

Task<> Fiber::end_if_cancelled() {
  if (current().is_cancelled_) co_await suspend();
}

bool Fiber::run_ready(size_t most) {
  for (; most > 0 && !ready_fibers.empty(); --most) {
    running_fiber = &ready_fibers.front();
    ready_fibers.pop_front();
    running_fiber->run();
  }
  return !ready_fibers.empty();
}

void Fiber::wake() {
  if (!is_linked() && !has_ended()) ready_fibers.push_back(*this);
}

void Fiber::wake_first() {
  unlink();
  if (!has_ended()) ready_fibers.push_front(*this);
}

void Fiber::cancel() {
  if (!std::exchange(is_cancelled_, true)) wake_first();
}

void Fiber::run() {
  const auto must_end = [this] { return is_cancelled_ && !is_shielded_; };
  if (!must_end()) next_ = suspended_;
  while (next_) std::exchange(next_, nullptr).resume();
  if (!task_.handle_.done() && !must_end()) return;
  error_ = task_.handle_.promise().error;
  task_ = {};
  std::exchange(on_end_, nullptr)(*this);
}

}  // namespace cloche
