// A bounded pool of threads for blocking work. They start when first needed, and then stay.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace cloche {

class Workers {
 public:
  explicit Workers(size_t most) : most_(most) {}
  // Waits for all jobs.
  ~Workers();

  // `job` must not throw. If no worker thread can be started, the job runs on the caller's.
  void submit(std::function<void()> job);

 private:
  void work();

  size_t most_;
  std::mutex mutex_;
  std::condition_variable submitted_;
  std::deque<std::function<void()>> jobs_;
  size_t idle_ = 0;
  bool is_stopping_ = false;
  std::vector<std::jthread> threads_;  // Last, so that they are joined first.
};

}  // namespace cloche
