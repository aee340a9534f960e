#pragma once

#include <csignal>

#include "io/stream.h"
#include "wire/link.h"

namespace cloche::wire {

// A job that is joined to a socket in the guest. The job must outlive it.
class JobStream : public Stream {
 public:
  explicit JobStream(Job& job) : job_(job) {}

  Task<std::string> read() override { return job_.read(Stdio::Out); }
  Task<> write(std::string_view bytes) override {
    const bool is_taken = co_await job_.write(bytes);
    if (!is_taken) fail(Fault::ConnectionLost, "the guest has closed the connection");
  }
  Task<> close_write() override { co_return job_.finish_input(); }
  void close_read() override { job_.close(Stdio::Out); }
  void reset() override { job_.stop(SIGKILL); }

 private:
  Job& job_;
};

}  // namespace cloche::wire
