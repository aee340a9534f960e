#pragma once

#include <csignal>

#include "io/stream.h"
#include "wire/link.h"

namespace cloche::wire {

// A job that is joined to a socket in the guest. The job must outlive it.
//
// It is reset if it ends before close_write(). After an orderly close, the code would take a part
// of the peer's data for all of it.
class JobStream final : public Stream {
 public:
  explicit JobStream(Job& job) : job_(job) {}
  ~JobStream() override {
    if (!has_closed_write_) reset();
  }

  Task<std::string> read() override { return job_.read(Stdio::Out); }
  Task<> write(std::string_view bytes) override {
    const bool is_taken = co_await job_.write(bytes);
    if (!is_taken) fail(Fault::ConnectionLost, "the guest has closed the connection");
  }
  Task<> close_write() override {
    has_closed_write_ = true;
    co_return job_.finish_input();
  }
  void close_read() override { job_.close(Stdio::Out); }
  void reset() override { job_.stop(SIGKILL); }

 private:
  Job& job_;
  bool has_closed_write_ = false;
};

}  // namespace cloche::wire
