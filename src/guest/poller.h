// One iteration of the agent's event loop: each component registers its descriptors and timers.
#pragma once

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <functional>
#include <vector>

#include "base/clock.h"
#include "base/error.h"

namespace cloche::guest {

class Poller {
 public:
  void watch(int fd, short events, std::function<void()> on_ready) {
    fds_.push_back({.fd = fd, .events = events, .revents = 0});
    actions_.push_back(std::move(on_ready));
  }
  void wake_at(Clock::time_point time) { wake_ = std::min(wake_, time); }

  // Sleeps until something is due, and runs the actions in the order in which they were given.
  void run_once() {
    const auto left = std::max<Duration>(wake_ - Clock::now(), 0s);
    const timespec timeout{.tv_sec = left / 1s, .tv_nsec = left % 1s / 1ns};
    const bool timed = wake_ != Clock::time_point::max();
    check(TEMP_FAILURE_RETRY(ppoll(fds_.data(), fds_.size(), timed ? &timeout : nullptr, nullptr)),
          "wait for events");
    for (size_t i = 0; i < fds_.size(); ++i) {
      if (fds_[i].revents != 0) actions_[i]();
    }
  }

 private:
  std::vector<pollfd> fds_;
  std::vector<std::function<void()>> actions_;
  Clock::time_point wake_ = Clock::time_point::max();
};

}  // namespace cloche::guest
