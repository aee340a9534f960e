#include "io/event_loop.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <map>
#include <span>
#include <unordered_map>

#include "base/error.h"
#include "base/fd.h"
#include "base/scope_exit.h"
#include "io/fiber.h"
#include "io/workers.h"

namespace cloche {
namespace {

constexpr size_t kStepsBetweenPolls = 512;
constexpr uint64_t kWorkersEvent = UINT64_MAX;

// Most jobs wait for the disk, so there are more workers than cores.
size_t most_workers() { return 16 + (2UL * std::thread::hardware_concurrency()); }

class EventLoop {
 public:
  explicit EventLoop(Time time)
      : time_(time),
        epoll_(check(epoll_create1(EPOLL_CLOEXEC), "start the event loop")),
        jobs_signal_(check(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "start the event loop")) {
    epoll_event event{.events = EPOLLIN, .data = {.u64 = kWorkersEvent}};
    check(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, jobs_signal_.get(), &event),
          "start the event loop");
  }

  void run(Task<> task) {
    const Fiber root(std::move(task), [](Fiber&) {});
    for (bool is_busy = Fiber::run_ready(kStepsBetweenPolls); !root.has_ended();) {
      poll(is_busy);
      // Input that has arrived is handled before a deadline that has passed, as after Ctrl-Z.
      const auto now = Clock::now();
      Fiber::run_ready(kStepsBetweenPolls);
      for (auto timer = timers_.begin(); timer != timers_.end() && timer->first <= now; ++timer)
        timer->second->wake();
      is_busy = Fiber::run_ready(kStepsBetweenPolls);
    }
    if (root.error()) std::rethrow_exception(root.error());
  }

  Task<> sleep_until(Clock::time_point deadline) {
    const auto timer = timers_.emplace(deadline, &Fiber::current());
    const ScopeExit leave([&] { timers_.erase(timer); });
    co_await Fiber::suspend();
  }

  Task<> until_ready(int fd, short events) {
    const Waiter waiter{&Fiber::current(), static_cast<uint32_t>(events)};
    Descriptor& descriptor = descriptors_[fd];
    descriptor.waiters.push_back(&waiter);
    const ScopeExit leave([&] { std::erase(descriptor.waiters, &waiter); });
    if (arm(fd, descriptor)) {
      co_await Fiber::suspend();
    } else {
      if (errno != EPERM) fail_system(errno, "wait for input");
      co_await sleep_until(Clock::now());  // Epoll refuses files, which are always ready.
    }
  }

  Task<> off_thread(std::function<void()> work) {
    Job job{&Fiber::current()};
    ++jobs_under_way_;
    workers_.submit([&] {
      try {
        work();
      } catch (...) {
        job.error = std::current_exception();
      }
      const std::scoped_lock lock(mutex_);
      ended_jobs_.push_back(&job);
      eventfd_write(jobs_signal_.get(), 1);
    });
    while (!job.has_ended) co_await Fiber::suspend_shielded();
    co_await Fiber::end_if_cancelled();
    if (job.error) std::rethrow_exception(job.error);
  }

  Workers& workers() { return workers_; }

 private:
  struct Waiter {
    Fiber* fiber;
    uint32_t events;
  };
  struct Descriptor {
    std::vector<const Waiter*> waiters;
    uint32_t generation = 0;
  };
  struct Job {
    Fiber* fiber;
    std::exception_ptr error;
    bool has_ended = false;
  };

  // A descriptor stays registered until it is closed, and each wait arms it for one event. Its
  // number may be reused, so a late event for the old file is told apart by its generation.
  bool arm(int fd, Descriptor& descriptor) {
    const uint64_t key = (uint64_t{++descriptor.generation} << 32U) | static_cast<uint32_t>(fd);
    epoll_event event{.events = EPOLLONESHOT, .data = {.u64 = key}};
    for (const Waiter* waiter : descriptor.waiters) event.events |= waiter->events;
    return epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, fd, &event) == 0 ||
           (errno == ENOENT && epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0);
  }

  void deliver(uint64_t key, uint32_t events) {
    const auto fd = static_cast<int>(key);
    Descriptor& descriptor = descriptors_[fd];
    if (key >> 32U != descriptor.generation) return;
    std::erase_if(descriptor.waiters, [events](const Waiter* waiter) {
      const bool is_due = (events & (waiter->events | EPOLLHUP | EPOLLERR)) != 0;
      if (is_due) waiter->fiber->wake();
      return is_due;
    });
    if (descriptor.waiters.empty() || arm(fd, descriptor)) return;
    for (const Waiter* waiter : descriptor.waiters) waiter->fiber->wake();  // `fd` was closed.
  }

  void collect_jobs() {
    const std::scoped_lock lock(mutex_);
    eventfd_t count = 0;
    eventfd_read(jobs_signal_.get(), &count);
    for (Job* job : std::exchange(ended_jobs_, {})) {
      job->has_ended = true;
      job->fiber->wake();
      --jobs_under_way_;
    }
  }

  void poll(bool is_busy) {
    Duration wait = timers_.empty() ? 1h : timers_.begin()->first - Clock::now();
    wait = is_busy ? 0s : std::clamp<Duration>(wait, 0s, 1h);
    const bool skips = time_ == Time::Simulated && jobs_under_way_ == 0;
    const auto timeout = skips ? 0ms : std::chrono::ceil<std::chrono::milliseconds>(wait);
    std::array<epoll_event, 64> events{};
    const int count =
        epoll_wait(epoll_.get(), events.data(), events.size(), static_cast<int>(timeout.count()));
    if (count == 0 && skips) Clock::skip(wait);
    for (const epoll_event& event : std::span(events).first(std::max(count, 0)))
      event.data.u64 == kWorkersEvent ? collect_jobs() : deliver(event.data.u64, event.events);
  }

  Time time_;
  Fd epoll_;
  std::multimap<Clock::time_point, Fiber*> timers_;
  std::unordered_map<int, Descriptor> descriptors_;

  Fd jobs_signal_;
  size_t jobs_under_way_ = 0;
  std::mutex mutex_;  // Guards `ended_jobs_`.
  std::vector<Job*> ended_jobs_;
  Workers workers_{most_workers()};
};

thread_local EventLoop* current_loop = nullptr;

}  // namespace

void run_to_end(Task<> task, Time time) {
  EventLoop loop(time);
  current_loop = &loop;
  const ScopeExit leave([] { current_loop = nullptr; });
  loop.run(std::move(task));
}

// These wrappers are coroutines, because a task may be created before `current_loop` is set.

Task<> sleep_for(Duration duration) { co_await current_loop->sleep_until(Clock::now() + duration); }

Task<> until_ready(int fd, short events) { co_await current_loop->until_ready(fd, events); }

Task<> off_thread(std::function<void()> work) {
  co_await current_loop->off_thread(std::move(work));
}

void clean_up_off_thread(std::function<void()> work) {
  current_loop != nullptr ? current_loop->workers().submit(std::move(work)) : work();
}

}  // namespace cloche
