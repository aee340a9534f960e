#include "net/relay.h"

#include <sys/socket.h>

#include <csignal>

#include "base/error.h"
#include "base/sockets.h"

namespace cloche::net {
namespace {

// The guest cannot tell a client that has left from one that only waits for its answer.
constexpr Duration kLongestHalfClosedSilence = 5min;

class Relay {
 public:
  Relay(wire::Job& job, int socket, Inspector* inspector)
      : job_(job), socket_(socket), inspector_(inspector) {}

  Task<> run(const std::function<void()>& on_sent) {
    co_await either(from_guest(on_sent), to_guest());
  }

 private:
  Task<> from_guest(const std::function<void()>& on_sent) {
    for (bool goes_on = true; goes_on;) {
      std::string bytes = co_await job_.read(wire::Stdio::Out);
      if (bytes.empty()) break;
      if (inspector_ != nullptr) bytes = inspector_->pass(bytes);
      goes_on = co_await send_all(socket_, bytes);
      if (inspector_ != nullptr && inspector_->objection()) co_return job_.stop(SIGKILL);
    }
    job_.close(wire::Stdio::Out);
    shutdown(socket_, SHUT_WR);
    sent_.set();
    on_sent();
    for (last_heard_ = Clock::now(); Clock::now() < last_heard_ + kLongestHalfClosedSilence;) {
      co_await sleep_for(last_heard_ + kLongestHalfClosedSilence - Clock::now());
    }
  }

  Task<> to_guest() {
    for (bool goes_on = true; goes_on; last_heard_ = Clock::now()) {
      co_await until_ready(socket_, POLLIN);
      std::string bytes(kChunk, '\0');
      const ssize_t size = recv(socket_, bytes.data(), bytes.size(), 0);
      if (size < 0 && errno == EAGAIN) continue;
      if (size < 0) co_return job_.stop(SIGKILL);
      bytes.resize(size);
      if (inspector_ != nullptr) inspector_->notice(bytes);
      goes_on = co_await job_.write(bytes);
      goes_on = goes_on && size > 0;
    }
    job_.finish_input();
    co_await sent_.wait();
  }

  wire::Job& job_;
  int socket_;
  Inspector* inspector_;
  Latch sent_;
  Clock::time_point last_heard_;
};

}  // namespace

Task<> relay(wire::Job& job, int socket, Inspector* inspector, std::function<void()> on_sent) {
  Relay relay(job, socket, inspector);
  co_await relay.run(on_sent);
}

Task<> on_its_own(Task<> connection) {
  try {
    co_await std::move(connection);
  } catch (const std::exception& failure) {
    if (is_cancellation(failure) || as_error(failure).fault() == Fault::GuestFailure) throw;
  }
}

void close_spare_streams(wire::Job& job) {
  job.close(wire::Stdio::Err);
  job.close(wire::Stdio::Notes);
}

}  // namespace cloche::net
