// Connects protocol streams to descriptors. The descriptors are borrowed, and must not block.
#pragma once

#include "guest/poller.h"
#include "wire/mux.h"

namespace cloche::guest {

// A stream from the host.
class InputStream {
 public:
  InputStream(wire::Mux& mux, wire::StreamId id) : mux_(mux), id_(id) { mux_.open_receiver(id_); }

  // Writes what it can to `fd`. Closes the stream at its end, or if the reader of `fd` has gone.
  void advance(int fd, Poller& poller);
  // An alternative to `advance`: returns the bytes that have arrived.
  std::string take();
  void close();
  [[nodiscard]] bool is_closed() const { return is_closed_; }

 private:
  wire::Mux& mux_;
  wire::StreamId id_;
  bool is_closed_ = false;
};

// A stream to the host. It finishes at end of file, or when the host wants no more.
class OutputStream {
 public:
  OutputStream(wire::Mux& mux, wire::StreamId id) : mux_(mux), id_(id) { mux_.open_sender(id_); }

  void attach(int fd) { fd_ = fd; }
  // A terminal cannot say how many bytes wait in it, so `cut_off` then takes up to `bytes`.
  void expect_hidden(uint64_t bytes) { hidden_ = bytes; }
  void coalesce_until(Clock::time_point time) { next_read_ = time; }
  // Ends the stream after the bytes that are readable now, even if a process keeps writing.
  void cut_off();
  // If `coalesces`, small reads are delayed so that they merge into one frame.
  void advance(Poller& poller, bool coalesces);

  [[nodiscard]] bool is_finished() const { return is_finished_; }
  [[nodiscard]] bool is_backpressured() const { return !is_finished_ && mux_.room(id_) == 0; }
  [[nodiscard]] uint64_t total() const { return total_; }

 private:
  bool forward();
  void finish();

  wire::Mux& mux_;
  wire::StreamId id_;
  int fd_ = -1;
  uint64_t total_ = 0;
  uint64_t hidden_ = 0;
  uint64_t end_ = UINT64_MAX;
  bool is_finished_ = false;
  Clock::time_point next_read_;
};

}  // namespace cloche::guest
