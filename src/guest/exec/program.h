// The job that runs the user's code: it enforces the time limits, and finds out how the code ended.
#pragma once

#include "guest/exec/interpreter.h"
#include "guest/exec/job.h"

namespace cloche::guest {

class Program : public Job {
 public:
  Program(wire::Mux& mux, const wire::Run& message, Interpreter interpreter,
          ResourceController& controller);

  void advance(Poller& poller) override;
  void ended(const WaitResult& result) override;
  void stopped(const WaitResult& result) override;
  void limit_cpu(uint64_t limit_us) override;
  void postpone(Duration by) override;
  [[nodiscard]] bool is_over() const override;

 private:
  enum class Phase : uint8_t {
    Starting,  // The interpreter has not reached the code.
    Running,
    Stopping,         // A time limit has passed, and the runner may flush its output.
    Killed,           // Not yet reaped.
    Draining,         // The main process has ended. Its children may finish writing.
    KillingChildren,  // The children were sent SIGKILL.
    Reported,
  };

  void enter(Phase phase, Duration at_most = Duration::max());
  void start_clock(uint64_t cpu_us);
  void sample();
  void read_fork_server();
  void end(wire::Ending cause);
  void advance_after_exit();
  void drain_children();
  void kill_children(bool cut_short);
  void report();

  ResourceController& controller_;
  Interpreter interpreter_;
  Duration timeout_;
  bool is_case_;  // Its children end with it, since their later work would escape its limits.
  uint64_t cpu_limit_us_ = 0;

  Phase phase_ = Phase::Starting;
  Clock::time_point phase_ends_, next_sample_, deadline_;
  std::optional<wire::Ending> cause_;  // The first cause wins.
  uint64_t cpu_at_start_us_ = 0;
  uint64_t memory_peak_kb_ = 0;
  uint64_t cpu_at_last_check_us_ = 0;
  Duration drain_time_{};
  bool is_only_process_ = false;  // The main process has finished, and left no other.
  uint64_t bytes_at_last_check_ = 0;
  bool cut_short_ = false;
};

}  // namespace cloche::guest
