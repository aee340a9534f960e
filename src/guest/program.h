// The job that runs the user's code: it keeps the clock, and finds out how the code ended.
#pragma once

#include "guest/interpreter.h"
#include "guest/job.h"

namespace cloche::guest {

class Program : public Job {
 public:
  Program(wire::Mux& mux, const wire::Run& order, Interpreter interpreter, Cage& cage);

  void advance(Poller& poller) override;
  void ended(const Death& death) override;
  void stopped(const Death& so_far) override;
  void limit_cpu(uint64_t limit_us) override;
  void postpone(Duration by) override;
  [[nodiscard]] bool is_over() const override;

 private:
  enum class Phase : uint8_t {
    Starting,  // The interpreter has not reached the code.
    Running,
    Stopping,   // A time limit has passed, and the runner may flush its output.
    Dying,      // Killed, but not yet reaped.
    Lingering,  // The main process has ended. Its children may finish writing.
    Sweeping,   // The children were killed.
    Reported,
  };

  void enter(Phase phase, Duration at_most = Duration::max());
  void start_clock(uint64_t cpu_us);
  void sample();
  void end(wire::Ending cause);
  void wind_up();
  void linger();
  void sweep(bool cut_short);
  void report();

  Cage& cage_;
  Interpreter interpreter_;
  Duration timeout_;
  uint64_t cpu_limit_us_ = 0;

  Phase phase_ = Phase::Starting;
  Clock::time_point phase_ends_, next_sample_, deadline_;
  std::optional<wire::Ending> cause_;  // The first one wins.
  uint64_t cpu_at_start_us_ = 0;
  uint64_t memory_peak_kb_ = 0;
  uint64_t cpu_at_round_us_ = 0;
  Duration lingered_{};
  bool is_alone_ = false;  // The cage holds only the main process, which has finished.
  bool cut_short_ = false;
};

}  // namespace cloche::guest
