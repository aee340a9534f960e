// One order's work: its streams, and the process whose pipes they are joined to, if it has one.
#pragma once

#include <array>

#include "guest/process.h"
#include "guest/streams.h"

namespace cloche::guest {

class Job {
 public:
  Job(wire::Mux& mux, wire::JobId id, Process process = {});
  Job(const Job&) = delete;
  virtual ~Job() = default;

  // Does what is due, and says what to wait for.
  virtual void advance(Poller& poller);
  // Called when the process has been reaped.
  virtual void ended(const Death& death);
  virtual void stopped(const Death& /*so_far*/) {}
  // Obeys wire::Stop.
  virtual void stop(int signal);
  // Obeys wire::Verdict.
  virtual void judge(bool /*is_granted*/) {}
  // Obeys wire::LimitCpu.
  virtual void limit_cpu(uint64_t /*limit_us*/) {}
  // Moves its deadlines, so that time at rest, or without a CPU, does not count.
  virtual void postpone(Duration /*by*/) {}
  // True once the host has been told everything.
  [[nodiscard]] virtual bool is_over() const;

  [[nodiscard]] wire::JobId id() const { return id_; }
  [[nodiscard]] bool awaits(pid_t pid) const { return pid == process_.pid && is_alive_; }

 protected:
  void tell(const wire::Reply& reply);
  void adopt(Process process);
  Process& process() { return process_; }
  [[nodiscard]] pid_t pid() const { return process_.pid; }
  Inlet& inlet() { return inlet_; }
  Outlet& outlet(wire::Stdio stdio) { return outlets_.at(static_cast<size_t>(stdio) - 1); }
  void advance_outlets(Poller& poller, bool gathers);
  void cut_off_outlets();

  // True once no process holds the output pipes open.
  [[nodiscard]] bool outputs_closed() const;
  // True while the host is not taking output.
  [[nodiscard]] bool is_held_back() const;
  [[nodiscard]] uint64_t bytes_since_end() const { return bytes_sent() - bytes_at_end_; }
  static wire::Exited exit_of(const Death& death);

 private:
  [[nodiscard]] uint64_t bytes_sent() const { return outlets_[0].total() + outlets_[1].total(); }

  wire::Mux& mux_;
  wire::JobId id_;
  Process process_;
  bool is_alive_ = false;
  uint64_t bytes_at_end_ = 0;
  Inlet inlet_;
  std::array<Outlet, 3> outlets_;
};

// A job that is over once it has replied.
class Answer : public Job {
 public:
  Answer(wire::Mux& mux, wire::JobId id, const wire::Reply& reply) : Job(mux, id) {
    tell(reply);
    cut_off_outlets();
  }
};

}  // namespace cloche::guest
