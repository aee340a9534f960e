#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <ctime>
#include <string>

namespace cloche {

using namespace std::chrono_literals;
using Duration = std::chrono::steady_clock::duration;

// The monotonic clock, which a test can move forward. See `Time` in io/event_loop.h.
class Clock : public std::chrono::steady_clock {
 public:
  static time_point now() noexcept { return steady_clock::now() + skipped_.load(); }
  static void skip(Duration time) { skipped_ = skipped_.load() + time; }

 private:
  static inline std::atomic<Duration> skipped_{};
};

inline double in_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

inline Duration from_seconds(double seconds) {
  return std::chrono::round<Duration>(std::chrono::duration<double>(seconds));
}

inline double unix_seconds() {
  return in_seconds(std::chrono::system_clock::now().time_since_epoch());
}

// As in 2026-01-31T23:59:59Z.
inline std::string utc_text(time_t time) {
  tm parts{};
  std::array<char, 32> text{};
  return {text.data(), strftime(text.data(), text.size(), "%FT%TZ", gmtime_r(&time, &parts))};
}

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
