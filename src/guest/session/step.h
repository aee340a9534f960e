// What a cell and a command have in common: a clock, a bill, and an end that spares the session.
#pragma once

#include "guest/session/session.h"

namespace cloche::guest {

class Step : public Job {
 public:
  void stop(int signal) override;
  void limit_cpu(uint64_t limit_us) override {
    cpu_limit_us_ = limit_us;
    next_sample_ = Clock::now();
  }
  void postpone(Duration by) override { began_ += by; }
  [[nodiscard]] bool is_over() const override { return is_concluded_ && Job::is_over(); }

 protected:
  template <class Order>
  Step(wire::Mux& mux, const Order& order, Session& session)
      : Job(mux, order.job),
        session_(session),
        timeout_(std::chrono::microseconds(order.timeout_us)) {}

  // `group` is what the step's CPU time is read from, and must outlive it.
  void start_clock(const Group& group);
  // Calls `halt` once a limit has passed.
  void keep_time(Poller& poller);
  void halt_for(wire::Ending cause);
  // The same, and the process's own death is what is reported.
  void hasten_end();
  virtual void halt() = 0;
  // Tells the host, and cuts the output off.
  void conclude(wire::Exited exited, wire::Loss loss = wire::Loss::None);

  Session& session() { return session_; }
  [[nodiscard]] bool is_halted() const { return cause_.has_value(); }
  [[nodiscard]] bool is_concluded() const { return is_concluded_; }

 private:
  void announce();

  Session& session_;
  Duration timeout_;
  uint64_t cpu_limit_us_ = 0;
  const Group* group_ = nullptr;
  std::optional<Watcher::Log> changes_;
  Clock::time_point began_, next_sample_;
  uint64_t cpu_at_start_us_ = 0;
  uint64_t kills_at_start_ = 0;
  uint64_t memory_peak_kb_ = 0;
  std::optional<wire::Ending> cause_;  // The first one wins.
  bool is_announced_ = false;
  bool is_ending_ = false;
  bool is_concluded_ = false;
};

}  // namespace cloche::guest
