#include "wire/link.h"

#include <sys/socket.h>

#include <algorithm>
#include <csignal>

#include "base/codec.h"
#include "base/random.h"

namespace cloche::wire {
namespace {

constexpr size_t kMostReplies = 3;  // To one HostMessage.
constexpr size_t kMostClosedStreams = 1024;

[[noreturn]] void hung_up() { fail(Fault::GuestFailure, "the sandbox stopped unexpectedly"); }

}  // namespace

void Link::attach(int socket) {
  if (socket_ < 0) time_detached_ += Clock::now() - detached_since_;
  detached_since_ = Clock::now();
  socket_ = socket;
  ++attachment_;
  reattached_.notify();
}

Task<> Link::drive(Task<> conversation) { return either(std::move(conversation), carry()); }

Task<> Link::handshake(bool is_copy) {
  Hello hello{.is_copy = is_copy};
  hello.entropy = random_bytes(64);
  hello.unix_nanoseconds = std::chrono::system_clock::now().time_since_epoch() / 1ns;
  state_.mux.resume(encode(HostMessage(hello)));
  changed_.notify();
  co_await expect<Done>(0);
}

Task<> Link::command(HostMessage message) {
  send(message);
  co_await expect<Done>(0);
}

void Link::send(const HostMessage& message) {
  state_.mux.send_message(encode(message));
  changed_.notify();
}

Task<> Link::until_caught_up() {
  return changed_.until([this] {
    const size_t in_use = state_.jobs.size() * (kOutputs.size() + 1);
    return state_.mux.open_streams() < in_use + kMostClosedStreams &&
           state_.mux.backlog() < 2 * kWindow;
  });
}

Task<> Link::quiesce(Quiesce message) {
  send(message);
  state_.mux.hold();
  co_await expect<Done>(0);
  attach(-1);
}

Task<bool> Link::was_connecting(int socket) {
  attach(socket);
  state_.mux.send_despite_hold(encode(HostMessage(FindConnecting())));
  changed_.notify();
  const auto answer = co_await expect<Connecting>(0);
  attach(-1);
  co_return answer.is_possible;
}

void Link::inherit(State state, const std::vector<JobId>& kept) {
  state.last_job = std::max(state.last_job, state_.last_job);
  state_ = std::move(state);
  std::vector<JobId> others;
  for (const auto& [id, job] : state_.jobs) {
    if (id != 0 && std::ranges::count(kept, id) == 0) others.push_back(id);
  }
  for (const JobId id : others) abandon(id, SIGKILL);
}

Task<GuestMessage> Link::receive(JobId job) {
  auto& replies = state_.jobs.at(job).replies;
  co_await changed_.until([&] { return !replies.empty(); });
  GuestMessage reply = std::move(replies.front());
  replies.pop_front();
  co_return reply;
}

void Link::deliver(const Message& message) {
  auto reply = decode<GuestMessage>(message.payload);
  if (const auto* failed = std::get_if<Failed>(&reply)) {
    fail(Fault::GuestFailure, "the sandbox's agent failed: ", printable(failed->message));
  }
  const auto found = state_.jobs.find(message.job);
  if (found != state_.jobs.end() && found->second.replies.size() < kMostReplies) {
    found->second.replies.push_back(std::move(reply));
  } else if (found == state_.jobs.end() && state_.late_replies_allowed > 0) {
    --state_.late_replies_allowed;
  } else {
    violation("messages that nobody asked for");
  }
}

void Link::close(JobId job, Stdio stdio) {
  if (!std::exchange(state_.jobs.at(job).is_open.at(static_cast<size_t>(stdio)), false)) return;
  const StreamId id = stream_of(job, stdio);
  stdio == Stdio::In ? state_.mux.finish(id) : state_.mux.close(id);
  changed_.notify();
}

void Link::abandon(JobId job, uint8_t signal) {
  if (!state_.jobs.at(job).has_exited) send(Stop{job, signal});
  close(job, Stdio::In);
  for (const Stdio stdio : kOutputs) close(job, stdio);
  state_.jobs.erase(job);
  state_.late_replies_allowed += kMostReplies;
}

Task<> Link::elapse(Duration time) {
  const auto now = [this] {
    return (socket_ < 0 ? detached_since_ : Clock::now()) - time_detached_;
  };
  for (const auto end = now() + time; now() < end;) {
    if (socket_ < 0) co_await reattached_.until([this] { return socket_ >= 0; });
    co_await sleep_for(end - now());
  }
}

Task<> Link::carry() {
  while (true) {
    if (socket_ < 0) co_await reattached_.until([this] { return socket_ >= 0; });
    const uint64_t attachment = attachment_;
    co_await either(either(read_socket(attachment), write_socket(attachment)),
                    reattached_.until([&] { return attachment_ != attachment; }));
  }
}

Task<> Link::read_socket(uint64_t attachment) {
  while (attachment_ == attachment) {
    co_await until_ready(socket_, POLLIN);
    const auto bytes = attachment_ == attachment ? read_some(socket_) : std::nullopt;
    if (!bytes) continue;
    if (bytes->empty()) hung_up();
    state_.mux.feed(*bytes);
    while (const auto message = state_.mux.next_message()) deliver(*message);
    changed_.notify();
  }
}

Task<> Link::write_socket(uint64_t attachment) {
  while (true) {
    co_await changed_.until([this] { return !state_.mux.output().empty(); });
    if (attachment_ != attachment) co_return;
    const auto bytes = state_.mux.output();
    const ssize_t size = ::send(socket_, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (size >= 0) {
      state_.mux.wrote(size);
      changed_.notify();
    } else if (errno == EAGAIN) {
      co_await until_ready(socket_, POLLOUT);
    } else {
      hung_up();
    }
  }
}

Job::Job(Link& link) : link_(link), id_(++link.state_.last_job), state_(link.state_.jobs[id_]) {
  link_.state_.mux.open_sender(stream_of(id_, Stdio::In));
  for (const Stdio stdio : kOutputs) link_.state_.mux.open_receiver(stream_of(id_, stdio));
}

Job::Job(Link& link, JobId id) : link_(link), id_(id), state_(link.state_.jobs.at(id)) {
  if (std::exchange(state_.has_started, false)) state_.replies.emplace_front(Started{});
}

Task<bool> Job::has_started() {
  const GuestMessage reply = co_await link_.receive(id_);
  state_.has_exited = std::holds_alternative<Exited>(reply);
  if (!has_exited() && !std::holds_alternative<Started>(reply)) violation("a message out of turn");
  co_return !has_exited();
}

Task<bool> Job::write(std::string_view bytes) {
  const StreamId id = stream_of(id_, Stdio::In);
  Mux& mux = link_.state_.mux;
  const auto is_shut = [&] { return !is_open(Stdio::In) || mux.unwanted(id); };
  while (!bytes.empty()) {
    co_await link_.changed_.until([&] { return is_shut() || mux.room(id) > 0; });
    if (is_shut()) co_return false;
    const auto part = bytes.substr(0, mux.room(id));
    mux.send(id, part);
    state_.written += part.size();
    bytes.remove_prefix(part.size());
    link_.changed_.notify();
  }
  co_return true;
}

Task<std::string> Job::read(Stdio stdio) {
  const StreamId id = stream_of(id_, stdio);
  Mux& mux = link_.state_.mux;
  if (!is_open(stdio)) co_return "";
  co_await link_.changed_.until([&] { return !mux.peek(id).empty() || mux.drained(id); });
  std::string bytes(mux.peek(id));
  bytes.empty() ? close(stdio) : mux.consume(id, bytes.size());
  link_.changed_.notify();
  co_return bytes;
}

}  // namespace cloche::wire
