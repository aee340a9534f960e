#include "io/async.h"

#include <sys/uio.h>
#include <unistd.h>

#include <climits>

#include "base/error.h"
#include "base/fd.h"
#include "base/scope_exit.h"
#include "io/fiber.h"

namespace cloche {
namespace {

// The outcome is decided by the first task to throw, or in a race by the first to end. True if that
// is `first`.
Task<bool> run_pair(Task<> first, Task<> second, bool is_race) {
  Fiber& parent = Fiber::current();
  const Fiber* decider = nullptr;
  const auto on_end = [&](Fiber& child) {
    if (decider == nullptr && (is_race || child.error())) decider = &child;
    parent.wake_first();
  };
  Fiber two(std::move(second), std::ref(on_end));
  Fiber one(std::move(first), std::ref(on_end));  // The newer fiber runs first.
  while (!one.has_ended() || !two.has_ended()) {
    co_await Fiber::suspend_shielded();
    if (decider == nullptr && !parent.is_cancelled()) continue;
    one.cancel();
    two.cancel();
  }
  co_await Fiber::end_if_cancelled();
  if (decider != nullptr && decider->error()) std::rethrow_exception(decider->error());
  co_return decider == &one;
}

// Returns the task's exception, if any. The caller must then `end_if_cancelled`.
Task<std::exception_ptr> run_child(Task<> task, bool passes_on_cancellation) {
  Fiber& parent = Fiber::current();
  Fiber child(std::move(task), [&parent](Fiber&) { parent.wake_first(); });
  while (!child.has_ended()) {
    co_await Fiber::suspend_shielded();
    if (passes_on_cancellation && parent.is_cancelled()) child.cancel();
  }
  co_return child.error();
}

// Writes as much as the descriptor accepts without waiting, even if it is in blocking mode.
ssize_t write_without_blocking(int fd, mode_t type, std::string_view bytes) {
  if (S_ISREG(type)) return write(fd, bytes.data(), bytes.size());
  iovec all{const_cast<char*>(bytes.data()), bytes.size()};
  const ssize_t size = pwritev2(fd, &all, 1, -1, RWF_NOWAIT);
  if (size >= 0 || errno != EOPNOTSUPP) return size;
  // Terminals, and pipes before Linux 6.4, lack RWF_NOWAIT. POLLOUT means that PIPE_BUF bytes fit.
  if (is_ready(fd, POLLOUT))
    return write(fd, bytes.data(), std::min<size_t>(bytes.size(), PIPE_BUF));
  errno = EAGAIN;
  return -1;
}

}  // namespace

Task<> forever() { co_await Fiber::suspend(); }

Task<bool> race(Task<> first, Task<> second) {
  return run_pair(std::move(first), std::move(second), true);
}

Task<> either(Task<> first, Task<> second) { co_await race(std::move(first), std::move(second)); }

Task<> both(Task<> first, Task<> second) {
  co_await run_pair(std::move(first), std::move(second), false);
}

Task<> followed_by(Task<> task, Task<> after) {
  const std::exception_ptr error = co_await run_child(std::move(task), true);
  const std::exception_ptr later_error = co_await run_child(std::move(after), false);
  co_await Fiber::end_if_cancelled();
  if (error || later_error) std::rethrow_exception(error ? error : later_error);
}

Task<> shielded(Task<> task) {
  const std::exception_ptr error = co_await run_child(std::move(task), false);
  co_await Fiber::end_if_cancelled();
  if (error) std::rethrow_exception(error);
}

Task<bool> within(Duration limit, Task<> task) { return race(std::move(task), sleep_for(limit)); }

Task<> Condition::until(std::function<bool()> holds) {
  if (holds()) co_return;
  const auto entry = waiters_.insert(waiters_.end(), &Fiber::current());
  const ScopeExit leave([&] { waiters_.erase(entry); });
  for (bool is_met = false; !is_met; is_met = holds()) co_await Fiber::suspend();
}

void Condition::notify() {
  for (Fiber* waiter : waiters_) waiter->wake();
}

bool is_ready(int fd, short events, Duration wait) {
  pollfd request{.fd = fd, .events = events, .revents = 0};
  return poll(&request, 1, static_cast<int>(wait / 1ms)) > 0;
}

Task<std::string> read_next(int fd) {
  while (true) {
    co_await until_ready(fd, POLLIN);
    if (auto bytes = read_some(fd)) co_return std::move(*bytes);
  }
}

Task<bool> write_fully(int fd, std::string_view bytes) {
  const mode_t type = status_of(fd).st_mode;
  while (!bytes.empty()) {
    const ssize_t size = write_without_blocking(fd, type, bytes);
    if (size < 0 && (errno == EPIPE || errno == ECONNRESET)) co_return false;
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) {
      co_await until_ready(fd, POLLOUT);
    } else {
      bytes.remove_prefix(check(size, "write the output"));
    }
  }
  co_return true;
}

}  // namespace cloche
