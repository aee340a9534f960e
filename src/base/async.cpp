#include "base/async.h"

#include <sys/epoll.h>
#include <unistd.h>

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/deferred.hpp>
#include <boost/asio/experimental/parallel_group.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <climits>
#include <future>

#include "base/error.h"
#include "base/fd.h"
#include "base/scope_exit.h"

namespace cloche {
namespace {

namespace asio = boost::asio;

struct Outcomes {
  size_t first_to_end;
  std::array<std::exception_ptr, 2> errors;
};

template <class CancelWhen>
Task<Outcomes> run_pair(Task<> first, Task<> second) {
  const auto executor = co_await asio::this_coro::executor;
  auto group = asio::experimental::make_parallel_group(
      asio::co_spawn(executor, std::move(first), asio::deferred),
      asio::co_spawn(executor, std::move(second), asio::deferred));
  auto [order, one, two] = co_await std::move(group).async_wait(CancelWhen(), asio::use_awaitable);
  co_return Outcomes{order[0], {one, two}};
}

}  // namespace

bool is_ready(int fd, short events) {
  pollfd request{.fd = fd, .events = events, .revents = 0};
  return poll(&request, 1, 0) > 0;
}

void run_to_end(Task<> task) {
  asio::io_context loop(1);
  asio::co_spawn(loop, std::move(task), [](const std::exception_ptr& error) {
    if (error) std::rethrow_exception(error);
  });
  loop.run();
}

bool is_cancellation(const std::exception& exception) {
  const auto* error = dynamic_cast<const boost::system::system_error*>(&exception);
  return error != nullptr && error->code() == asio::error::operation_aborted;
}

Task<> sleep_for(Duration duration) {
  asio::steady_timer timer(co_await asio::this_coro::executor, duration);
  co_await timer.async_wait(asio::use_awaitable);
}

Task<> forever() { return sleep_for(Duration::max()); }

Task<> until_ready(int fd, short events) {
  const auto executor = co_await asio::this_coro::executor;
  if (is_ready(fd, events)) {
    // A busy descriptor must not starve others.
    co_await asio::post(executor, asio::use_awaitable);
    co_return;
  }
  // Asio would make `fd` non-blocking, so it watches an epoll descriptor that watches `fd`.
  const int epoll = epoll_create1(EPOLL_CLOEXEC);
  if (epoll < 0) {  // A lack of descriptors must not end work that has all of its own.
    while (!is_ready(fd, events)) co_await sleep_for(10ms);
    co_return;
  }
  asio::posix::stream_descriptor watcher(executor, epoll);
  epoll_event event{.events = static_cast<uint32_t>(events), .data = {}};
  check(epoll_ctl(watcher.native_handle(), EPOLL_CTL_ADD, fd, &event), "wait for input");
  co_await watcher.async_wait(asio::posix::descriptor_base::wait_read, asio::use_awaitable);
}

Task<> off_thread(std::function<void()> work) {
  const auto executor = co_await asio::this_coro::executor;
  Latch done;
  auto result = std::async(std::launch::async, [&] {
    const ScopeExit tell([&] { asio::post(executor, [&done] { done.set(); }); });
    work();
  });
  co_await followed_by(done.wait(), done.wait());
  result.get();
}

Task<> free_off_thread(std::function<void()> free) {
  try {
    co_await off_thread(free);
  } catch (const std::system_error&) {
    free();
  }
}

Task<bool> race(Task<> first, Task<> second) {
  const auto [winner, errors] =
      co_await run_pair<asio::experimental::wait_for_one>(std::move(first), std::move(second));
  if (errors.at(winner)) std::rethrow_exception(errors.at(winner));
  co_return winner == 0;
}

Task<> either(Task<> first, Task<> second) { co_await race(std::move(first), std::move(second)); }

Task<> both(Task<> first, Task<> second) {
  const auto [early, errors] = co_await run_pair<asio::experimental::wait_for_one_error>(
      std::move(first), std::move(second));
  for (const size_t index : {early, 1 - early}) {
    if (errors.at(index)) std::rethrow_exception(errors.at(index));
  }
}

Task<> followed_by(Task<> task, Task<> after) {
  std::exception_ptr failure;
  try {
    co_await std::move(task);
  } catch (...) {
    failure = std::current_exception();
  }
  const bool was_throwing = co_await asio::this_coro::throw_if_cancelled();
  co_await asio::this_coro::throw_if_cancelled(false);
  try {
    co_await shielded(std::move(after));
  } catch (...) {
    if (!failure) failure = std::current_exception();
  }
  co_await asio::this_coro::throw_if_cancelled(was_throwing);
  if (failure) std::rethrow_exception(failure);
}

Task<> shielded(Task<> task) {
  const auto executor = co_await asio::this_coro::executor;
  Latch ended;
  std::exception_ptr failure;
  asio::co_spawn(executor, std::move(task), [&](const std::exception_ptr& error) {
    failure = error;
    ended.set();
  });
  const bool was_throwing = co_await asio::this_coro::throw_if_cancelled();
  co_await asio::this_coro::throw_if_cancelled(false);
  co_await ended.wait();
  co_await asio::this_coro::throw_if_cancelled(was_throwing);
  if (failure) std::rethrow_exception(failure);
}

Task<> heed_cancellation() { co_return; }  // Asio checks at each co_await.

Task<bool> within(Duration limit, Task<> task) { return race(std::move(task), sleep_for(limit)); }

Task<> Condition::until(std::function<bool()> holds) {
  if (holds()) co_return;
  asio::steady_timer alarm(co_await asio::this_coro::executor, Clock::time_point::max());
  const auto entry = waiters_.emplace(waiters_.end(), [&alarm] { alarm.cancel(); });
  const ScopeExit leave([&] { waiters_.erase(entry); });
  // If the task itself was cancelled, the next co_await throws.
  while (!holds()) co_await alarm.async_wait(asio::as_tuple(asio::use_awaitable));
}

void Condition::notify() {
  for (const auto& wake : waiters_) wake();
}

Task<std::string> read_next(int fd) {
  while (true) {
    co_await until_ready(fd, POLLIN);
    if (auto bytes = read_some(fd)) co_return std::move(*bytes);
  }
}

Task<bool> write_fully(int fd, std::string_view bytes) {
  // A pipe that polls as writable takes PIPE_BUF bytes without blocking.
  const size_t step = S_ISREG(status_of(fd).st_mode) ? bytes.size() : PIPE_BUF;
  while (!bytes.empty()) {
    if (!is_ready(fd, POLLOUT)) co_await until_ready(fd, POLLOUT);
    const ssize_t size = write(fd, bytes.data(), std::min(step, bytes.size()));
    if (size < 0 && (errno == EPIPE || errno == ECONNRESET)) co_return false;
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) continue;
    bytes.remove_prefix(check(size, "write the output"));
  }
  co_return true;
}

}  // namespace cloche
