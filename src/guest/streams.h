// Joins the wire's streams to descriptors, which stay their owner's and must not block.
#pragma once

#include "guest/poller.h"
#include "wire/mux.h"

namespace cloche::guest {

// From the host.
class Inlet {
 public:
  Inlet(wire::Mux& mux, wire::StreamId id) : mux_(mux), id_(id) { mux_.open_receiver(id_); }

  // Passes on what it can to `fd`. It closes itself at the stream's end, or if the reader has gone.
  void advance(int fd, Poller& poller);
  // In place of that: returns what has arrived.
  std::string take();
  void close();
  [[nodiscard]] bool is_closed() const { return is_closed_; }

 private:
  wire::Mux& mux_;
  wire::StreamId id_;
  bool is_closed_ = false;
};

// To the host. It finishes at the descriptor's end, or when the host wants no more.
class Outlet {
 public:
  Outlet(wire::Mux& mux, wire::StreamId id) : mux_(mux), id_(id) { mux_.open_sender(id_); }

  void attach(int fd) { fd_ = fd; }
  void gather_until(Clock::time_point time) { quiet_until_ = time; }
  // It will finish after the bytes that are waiting now, whoever goes on writing.
  void cut_off();
  // While `gathers`, small pieces wait for others.
  void advance(Poller& poller, bool gathers);

  [[nodiscard]] bool is_finished() const { return is_finished_; }
  [[nodiscard]] bool is_held_back() const { return !is_finished_ && mux_.room(id_) == 0; }
  [[nodiscard]] uint64_t total() const { return total_; }

 private:
  bool pass_on();
  void finish();

  wire::Mux& mux_;
  wire::StreamId id_;
  int fd_ = -1;
  uint64_t total_ = 0;
  uint64_t end_ = UINT64_MAX;
  bool is_finished_ = false;
  Clock::time_point quiet_until_;
};

}  // namespace cloche::guest
