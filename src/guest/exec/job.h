// The work for one host message: its streams, and the process, if any, whose pipes they connect to.
#pragma once

#include <array>

#include "guest/exec/process.h"
#include "guest/exec/streams.h"

namespace cloche::guest {

class Job {
 public:
  Job(wire::Mux& mux, wire::JobId id, Process process = {});
  Job(const Job&) = delete;
  virtual ~Job() = default;

  // Does any work that is due, and registers with `poller` what to wait for.
  virtual void advance(Poller& poller);
  // Called when the process has been reaped.
  virtual void ended(const WaitResult& result);
  virtual void stopped(const WaitResult& /*result*/) {}
  // Handles wire::Stop.
  virtual void stop(int signal);
  // Handles wire::EgressDecision.
  virtual void decide(bool /*is_granted*/) {}
  // Handles wire::Resize.
  virtual void resize(wire::TerminalSize /*size*/) {}
  // Handles wire::LimitCpu.
  virtual void limit_cpu(uint64_t /*limit_us*/) {}
  // Extends the job's deadlines, so that time spent quiesced or waiting for a CPU does not count.
  virtual void postpone(Duration /*by*/) {}
  // True once every reply and all output have been sent to the host.
  [[nodiscard]] virtual bool is_over() const;

  [[nodiscard]] wire::JobId id() const { return id_; }
  [[nodiscard]] bool awaits(pid_t pid) const { return pid == process_.pid && is_alive_; }

 protected:
  void send_reply(const wire::GuestMessage& reply);
  void adopt(Process process);
  Process& process() { return process_; }
  [[nodiscard]] pid_t pid() const { return process_.pid; }
  InputStream& input() { return input_; }
  OutputStream& output(wire::Stdio stdio) { return outputs_.at(static_cast<size_t>(stdio) - 1); }
  void advance_outputs(Poller& poller, bool coalesces);
  void cut_off_outputs();

  // True once no process holds the output pipes open.
  [[nodiscard]] bool outputs_closed() const;
  // True while the host is not taking output.
  [[nodiscard]] bool is_backpressured() const;
  [[nodiscard]] uint64_t bytes_since_end() const { return bytes_sent() - bytes_at_end_; }
  static wire::Exited to_exited(const WaitResult& result);

 private:
  [[nodiscard]] uint64_t bytes_sent() const { return outputs_[0].total() + outputs_[1].total(); }

  wire::Mux& mux_;
  wire::JobId id_;
  Process process_;
  bool is_alive_ = false;
  uint64_t bytes_at_end_ = 0;
  InputStream input_;
  std::array<OutputStream, 3> outputs_;
};

// A job that is over once it has replied.
class ReplyJob : public Job {
 public:
  ReplyJob(wire::Mux& mux, wire::JobId id, const wire::GuestMessage& reply) : Job(mux, id) {
    send_reply(reply);
    cut_off_outputs();
  }
};

}  // namespace cloche::guest
