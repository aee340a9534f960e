#include "guest/job.h"

#include <sys/wait.h>

#include <csignal>

#include "base/codec.h"

namespace cloche::guest {

using wire::Stdio;

Job::Job(wire::Mux& mux, wire::JobId id, Process process)
    : mux_(mux),
      id_(id),
      inlet_(mux, stream_of(id, Stdio::In)),
      outlets_{{{mux, stream_of(id, Stdio::Out)},
                {mux, stream_of(id, Stdio::Err)},
                {mux, stream_of(id, Stdio::Notes)}}} {
  adopt(std::move(process));
}

void Job::adopt(Process process) {
  process_ = std::move(process);
  is_alive_ = process_.pid != 0;
  outlet(Stdio::Out).attach(process_.out.get());
  outlet(Stdio::Err).attach(process_.err.get());
}

void Job::tell(const wire::Reply& reply) { mux_.send_message(encode(reply), id_); }

void Job::advance(Poller& poller) {
  is_alive_ ? inlet_.advance(process_.in.get(), poller) : inlet_.close();
  if (inlet_.is_closed()) process_.in.close();
  advance_outlets(poller, is_alive_);
}

void Job::advance_outlets(Poller& poller, bool gathers) {
  for (Outlet& each : outlets_) each.advance(poller, gathers);
}

void Job::cut_off_outlets() {
  for (Outlet& each : outlets_) each.cut_off();
}

void Job::ended(const Death& /*death*/) {
  is_alive_ = false;
  bytes_at_end_ = bytes_sent();
}

void Job::stop(int /*signal*/) {
  if (is_alive_) kill(process_.pid, SIGKILL);
}

bool Job::is_over() const {
  return !is_alive_ && inlet_.is_closed() && std::ranges::all_of(outlets_, &Outlet::is_finished);
}

bool Job::outputs_closed() const {
  const auto is_closed = [](const Outlet& outlet, const Fd& pipe) {
    pollfd state{.fd = pipe.get(), .events = 0, .revents = 0};
    return outlet.is_finished() || poll(&state, 1, 0) > 0;
  };
  return is_closed(outlets_[0], process_.out) && is_closed(outlets_[1], process_.err);
}

bool Job::is_held_back() const { return std::ranges::any_of(outlets_, &Outlet::is_held_back); }

wire::Exited Job::exit_of(const Death& death) {
  if (WIFSIGNALED(death.status)) {
    return {.ending = wire::Ending::Signaled, .code = static_cast<uint8_t>(WTERMSIG(death.status))};
  }
  return {.ending = wire::Ending::Exited, .code = static_cast<uint8_t>(WEXITSTATUS(death.status))};
}

}  // namespace cloche::guest
