#pragma once

#include <chrono>

namespace cloche {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Duration = Clock::duration;

// Adds its own lifetime to a total, however its scope ends.
class Stopwatch {
 public:
  explicit Stopwatch(Duration& total) : total_(total) {}
  Stopwatch(const Stopwatch&) = delete;
  ~Stopwatch() { total_ += Clock::now() - start_; }

 private:
  Duration& total_;
  Clock::time_point start_ = Clock::now();
};

}  // namespace cloche
