#include "guest/job.h"

#include <sys/wait.h>
#include <unistd.h>

#include "base/codec.h"

namespace cloche::guest {
namespace {

using wire::Stdio;

// After a small read, lines gather for this long. A frame for each line would be far slower.
constexpr auto kGatherTime = 4ms;
constexpr size_t kSmallRead = 4 * kKiB;

}  // namespace

void send(wire::Mux& mux, const wire::Reply& reply) { mux.send_message(encode(reply)); }

Job::Job(wire::Mux& mux, wire::JobId id, Process process)
    : mux_(mux),
      pid_(process.pid),
      input_{stream_of(id, Stdio::In), std::move(process.in), {}},
      outputs_{{{stream_of(id, Stdio::Out), std::move(process.out), {}},
                {stream_of(id, Stdio::Err), std::move(process.err), {}}}} {
  mux_.open_receiver(input_.id);
  for (const Stream& output : outputs_) mux_.open_sender(output.id);
}

void Job::advance(Poller& poller) {
  advance_input(poller);
  for (Stream& output : outputs_) advance_output(output, poller);
}

void Job::advance_input(Poller& poller) {
  if (!input_.pipe) return;
  bool broken = reaped_;
  if (const auto bytes = mux_.peek(input_.id); !bytes.empty() && !broken) {
    const ssize_t size = write(input_.pipe.get(), bytes.data(), bytes.size());
    if (size > 0) mux_.consume(input_.id, size);
    broken = size < 0 && errno != EAGAIN;
  }
  if (broken || mux_.drained(input_.id)) {
    mux_.close(input_.id);
    input_.pipe.close();
  } else if (!mux_.peek(input_.id).empty()) {
    poller.watch(input_.pipe.get(), POLLOUT, [] {});
  }
}

void Job::advance_output(Stream& stream, Poller& poller) {
  if (!stream.pipe || mux_.room(stream.id) == 0) return;
  if (!reaped_ && Clock::now() < stream.quiet_until) {
    poller.wake_at(stream.quiet_until);
    return;
  }
  poller.watch(stream.pipe.get(), POLLIN, [this, &stream] {
    if (pass_on(stream)) pass_on(stream);  // The end may be right behind, and can share the write.
  });
}

// True if there was something to read.
bool Job::pass_on(Stream& stream) {
  const size_t room = mux_.room(stream.id);
  const auto bytes = room > 0 ? read_some(stream.pipe.get(), room) : std::nullopt;
  if (!bytes) return false;
  if (bytes->empty()) {
    mux_.finish(stream.id);
    stream.pipe.close();
    return false;
  }
  mux_.send(stream.id, *bytes);
  if (reaped_) bytes_since_end_ += bytes->size();
  if (bytes->size() < kSmallRead) stream.quiet_until = Clock::now() + kGatherTime;
  return true;
}

void Job::ended(const Death& /*death*/) { reaped_ = true; }

bool Job::is_over() const {
  return reaped_ && !input_.pipe && !outputs_[0].pipe && !outputs_[1].pipe;
}

bool Job::outputs_closed() const {
  return std::ranges::all_of(outputs_, [](const Stream& output) {
    pollfd state{.fd = output.pipe.get(), .events = 0, .revents = 0};
    return !output.pipe || poll(&state, 1, 0) > 0;
  });
}

bool Job::is_held_back() const {
  return std::ranges::any_of(
      outputs_, [&](const Stream& output) { return output.pipe && mux_.room(output.id) == 0; });
}

wire::Exited Job::exit_of(const Death& death) {
  if (WIFSIGNALED(death.status)) {
    return {.ending = wire::Ending::Signaled, .code = static_cast<uint8_t>(WTERMSIG(death.status))};
  }
  return {.ending = wire::Ending::Exited, .code = static_cast<uint8_t>(WEXITSTATUS(death.status))};
}

}  // namespace cloche::guest
