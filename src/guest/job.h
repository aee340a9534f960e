// A process whose three pipes are joined to streams.
#pragma once

#include <array>

#include "guest/poller.h"
#include "guest/process.h"
#include "wire/mux.h"

namespace cloche::guest {

void send(wire::Mux& mux, const wire::Reply& reply);

class Job {
 public:
  Job(wire::Mux& mux, wire::JobId id, Process process);
  Job(const Job&) = delete;
  virtual ~Job() = default;

  // Does what is due, and says what to wait for.
  virtual void advance(Poller& poller);
  // Called when the process has been reaped.
  virtual void ended(const Death& death);
  virtual void stopped(const Death& /*so_far*/) {}
  // True once the host has been told everything.
  [[nodiscard]] virtual bool is_over() const;

  [[nodiscard]] bool awaits(pid_t pid) const { return pid == pid_ && !reaped_; }

 protected:
  [[nodiscard]] pid_t pid() const { return pid_; }
  // True once no process holds the output pipes open.
  [[nodiscard]] bool outputs_closed() const;
  // True while the host is not taking output.
  [[nodiscard]] bool is_held_back() const;
  [[nodiscard]] uint64_t bytes_since_end() const { return bytes_since_end_; }
  static wire::Exited exit_of(const Death& death);
  [[nodiscard]] wire::Mux& mux() const { return mux_; }

 private:
  struct Stream {
    wire::StreamId id;
    Fd pipe;
    Clock::time_point quiet_until;
  };
  void advance_input(Poller& poller);
  void advance_output(Stream& stream, Poller& poller);
  bool pass_on(Stream& stream);

  wire::Mux& mux_;
  pid_t pid_;
  bool reaped_ = false;
  uint64_t bytes_since_end_ = 0;
  Stream input_;
  std::array<Stream, 2> outputs_;
};

}  // namespace cloche::guest
