#include "guest/exec/job.h"

#include <sys/wait.h>

#include <csignal>

#include "base/codec.h"

namespace cloche::guest {

using wire::Stdio;

Job::Job(wire::Mux& mux, wire::JobId id, Process process)
    : mux_(mux),
      id_(id),
      input_(mux, stream_of(id, Stdio::In)),
      outputs_{{{mux, stream_of(id, Stdio::Out)},
                {mux, stream_of(id, Stdio::Err)},
                {mux, stream_of(id, Stdio::Notes)}}} {
  adopt(std::move(process));
}

void Job::adopt(Process process) {
  process_ = std::move(process);
  is_alive_ = process_.pid != 0;
  output(Stdio::Out).attach(process_.out.get());
  output(Stdio::Err).attach(process_.err.get());
}

void Job::send_reply(const wire::GuestMessage& reply) { mux_.send_message(encode(reply), id_); }

void Job::advance(Poller& poller) {
  is_alive_ ? input_.advance(process_.in.get(), poller) : input_.close();
  if (input_.is_closed()) process_.in.close();
  advance_outputs(poller, is_alive_);
}

void Job::advance_outputs(Poller& poller, bool coalesces) {
  for (OutputStream& each : outputs_) each.advance(poller, coalesces);
}

void Job::cut_off_outputs() {
  for (OutputStream& each : outputs_) each.cut_off();
}

void Job::ended(const WaitResult& /*result*/) {
  is_alive_ = false;
  bytes_at_end_ = bytes_sent();
}

void Job::stop(int /*signal*/) {
  if (is_alive_) kill(process_.pid, SIGKILL);
}

bool Job::is_over() const {
  return !is_alive_ && input_.is_closed() &&
         std::ranges::all_of(outputs_, &OutputStream::is_finished);
}

bool Job::outputs_closed() const {
  const auto is_closed = [](const OutputStream& output, const Fd& pipe) {
    pollfd state{.fd = pipe.get(), .events = 0, .revents = 0};
    return output.is_finished() || poll(&state, 1, 0) > 0;
  };
  return is_closed(outputs_[0], process_.out) && is_closed(outputs_[1], process_.err);
}

bool Job::is_backpressured() const {
  return std::ranges::any_of(outputs_, &OutputStream::is_backpressured);
}

wire::Exited Job::to_exited(const WaitResult& result) {
  if (WIFSIGNALED(result.status)) {
    return {.ending = wire::Ending::Signaled,
            .code = static_cast<uint8_t>(WTERMSIG(result.status))};
  }
  return {.ending = wire::Ending::Exited, .code = static_cast<uint8_t>(WEXITSTATUS(result.status))};
}

}  // namespace cloche::guest
