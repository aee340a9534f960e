#include "io/workers.h"

#include <csignal>
#include <utility>

namespace cloche {

Workers::~Workers() {
  const std::scoped_lock lock(mutex_);
  is_stopping_ = true;
  submitted_.notify_all();
}

void Workers::submit(std::function<void()> job) {
  std::unique_lock lock(mutex_);
  try {
    if (jobs_.size() >= idle_ && threads_.size() < most_) threads_.emplace_back([this] { work(); });
  } catch (const std::system_error&) {
    if (threads_.empty()) return job();
  }
  jobs_.push_back(std::move(job));
  lock.unlock();
  submitted_.notify_one();
}

void Workers::work() {
  // A signal that the loop's thread blocks, to read it from a descriptor, would come here instead.
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGHUP, SIGINT, SIGTERM, SIGWINCH}) sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::unique_lock lock(mutex_);
  while (true) {
    ++idle_;
    submitted_.wait(lock, [this] { return is_stopping_ || !jobs_.empty(); });
    if (jobs_.empty()) return;
    --idle_;
    auto job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    std::exchange(job, nullptr)();  // Also destroys the job outside the lock.
    lock.lock();
  }
}

}  // namespace cloche
