// What cells and commands share: time limits, usage accounting, and a halt that spares the session.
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
  void postpone(Duration by) override { started_at_ += by; }
  [[nodiscard]] bool is_over() const override { return is_complete_ && Job::is_over(); }

 protected:
  template <class HostMessage>
  Step(wire::Mux& mux, const HostMessage& message, Session& session)
      : Job(mux, message.job),
        session_(session),
        timeout_(std::chrono::microseconds(message.timeout_us)) {}

  // The step's CPU time is read from `group`, which must outlive the step.
  void start_clock(const Group& group);
  // Calls `halt` once a limit has passed.
  void enforce_limits(Poller& poller);
  void halt_for(wire::Ending cause);
  // Like `halt_for`, but records no cause, so the process's own exit status is reported.
  void begin_halt();
  virtual void halt() = 0;
  // Reports the result to the host, and cuts the output off.
  void complete(wire::Exited exited, wire::Loss loss = wire::Loss::None);

  Session& session() { return session_; }
  [[nodiscard]] bool is_halted() const { return cause_.has_value(); }
  [[nodiscard]] bool is_complete() const { return is_complete_; }

 private:
  void send_started();

  Session& session_;
  Duration timeout_;
  uint64_t cpu_limit_us_ = 0;
  const Group* group_ = nullptr;
  std::optional<ChangeWatcher::Log> changes_;
  Clock::time_point started_at_, next_sample_;
  uint64_t cpu_at_start_us_ = 0;
  uint64_t kills_at_start_ = 0;
  uint64_t memory_peak_kb_ = 0;
  std::optional<wire::Ending> cause_;  // The first cause wins.
  bool has_sent_started_ = false;
  bool is_halting_ = false;
  bool is_complete_ = false;
};

}  // namespace cloche::guest
