#include "net/relay.h"

#include "base/error.h"

namespace cloche::net {
namespace {

// The guest cannot tell a client that has left from one that only waits for its answer.
constexpr Duration kLongestHalfClosedSilence = 5min;

class Relay {
 public:
  Relay(Stream& guest, Stream& peer, Inspector* inspector)
      : guest_(guest), peer_(peer), inspector_(inspector) {}

  Task<> run(const std::function<void()>& on_sent) {
    co_await either(from_guest(on_sent), to_guest());
  }

 private:
  Task<> from_guest(const std::function<void()>& on_sent) {
    for (bool goes_on = true; goes_on;) {
      std::string bytes = co_await guest_.read();
      if (bytes.empty()) break;
      if (inspector_ != nullptr) bytes = inspector_->pass(bytes);
      goes_on = co_await survives(peer_.write(bytes));
      if (inspector_ != nullptr && inspector_->violation()) co_return guest_.reset();
    }
    guest_.close_read();
    co_await survives(peer_.close_write());
    sent_.set();
    on_sent();
    for (last_heard_ = Clock::now(); Clock::now() < last_heard_ + kLongestHalfClosedSilence;) {
      co_await sleep_for(last_heard_ + kLongestHalfClosedSilence - Clock::now());
    }
  }

  Task<> to_guest() {
    for (bool goes_on = true; goes_on; last_heard_ = Clock::now()) {
      std::string bytes;
      const bool has_read = co_await survives(assign(bytes, peer_.read()));
      if (!has_read) co_return;
      if (bytes.empty()) break;
      if (inspector_ != nullptr) inspector_->observe_reply(bytes);
      goes_on = co_await survives(guest_.write(bytes));
    }
    co_await guest_.close_write();
    co_await sent_.wait();
  }

  Stream& guest_;
  Stream& peer_;
  Inspector* inspector_;
  Latch sent_;
  Clock::time_point last_heard_;
};

}  // namespace

Task<> relay(Stream& guest, Stream& peer, Inspector* inspector, std::function<void()> on_sent) {
  Relay relay(guest, peer, inspector);
  co_await relay.run(on_sent);
}

Task<> isolate_failure(Task<> connection) {
  try {
    co_await std::move(connection);
  } catch (const std::exception& failure) {
    if (as_error(failure).fault() == Fault::GuestFailure) throw;
  }
}

void close_spare_streams(wire::Job& job) {
  job.close(wire::Stdio::Err);
  job.close(wire::Stdio::Notes);
}

}  // namespace cloche::net
