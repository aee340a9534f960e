#include "wire/link.h"

#include <sys/random.h>
#include <sys/socket.h>

#include "base/codec.h"

namespace cloche::wire {
namespace {

constexpr size_t kMostReplies = 3;  // To one order.
constexpr size_t kMostSpentStreams = 1024;

[[noreturn]] void hung_up() { fail(Fault::GuestFailure, "the sandbox stopped unexpectedly"); }

}  // namespace

Task<> Link::drive(Task<> conversation) {
  return either(std::move(conversation), both(read_socket(), write_socket()));
}

Task<> Link::greet() {
  Hello hello;
  hello.entropy.resize(64);
  check(getrandom(hello.entropy.data(), hello.entropy.size(), 0), "get random bytes");
  hello.unix_nanoseconds = std::chrono::system_clock::now().time_since_epoch() / 1ns;
  co_await command(hello);
}

Task<> Link::command(Order order) {
  send(order);
  co_await expect<Done>(0);
}

void Link::send(const Order& order) {
  mux_.send_message(encode(order));
  changed_.notify();
}

Task<> Link::until_caught_up() {
  return changed_.until([this] {
    const size_t in_use = replies_.size() * (kOutputs.size() + 1);
    return mux_.open_streams() < in_use + kMostSpentStreams && mux_.output().size() < 2 * kWindow;
  });
}

Task<Reply> Link::receive(JobId job) {
  auto& replies = replies_.at(job);
  co_await changed_.until([&] { return !replies.empty(); });
  Reply reply = std::move(replies.front());
  replies.pop_front();
  co_return reply;
}

void Link::deliver(const Message& message) {
  auto reply = decode<Reply>(message.payload);
  if (const auto* failed = std::get_if<Failed>(&reply)) {
    fail(Fault::GuestFailure, "the sandbox's agent failed: ", printable(failed->message));
  }
  const auto found = replies_.find(message.job);
  if (found != replies_.end() && found->second.size() < kMostReplies) {
    found->second.push_back(std::move(reply));
  } else if (found == replies_.end() && strays_allowed_ > 0) {
    --strays_allowed_;
  } else {
    violation("messages that nobody asked for");
  }
}

Task<> Link::read_socket() {
  while (true) {
    const std::string bytes = co_await read_next(socket_);
    if (bytes.empty()) hung_up();
    mux_.feed(bytes);
    while (const auto message = mux_.next_message()) deliver(*message);
    changed_.notify();
  }
}

Task<> Link::write_socket() {
  while (true) {
    co_await changed_.until([this] { return !mux_.output().empty(); });
    const auto bytes = mux_.output();
    const ssize_t size = ::send(socket_, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (size >= 0) {
      mux_.wrote(size);
      changed_.notify();
    } else if (errno == EAGAIN) {
      co_await until_ready(socket_, POLLOUT);
    } else {
      hung_up();
    }
  }
}

Job::Job(Link& link) : link_(link), id_(++link.last_job_) {
  link_.replies_[id_];
  link_.mux_.open_sender(stream_of(id_, Stdio::In));
  for (const Stdio stdio : kOutputs) link_.mux_.open_receiver(stream_of(id_, stdio));
}

Job::~Job() {  // NOLINT(bugprone-exception-escape): its streams are known.
  if (!has_exited_) stop();
  finish_input();
  for (const Stdio stdio : kOutputs) close(stdio);
  link_.replies_.erase(id_);
  link_.strays_allowed_ += kMostReplies;
}

Task<bool> Job::has_started() {
  const Reply reply = co_await link_.receive(id_);
  has_exited_ = std::holds_alternative<Exited>(reply);
  if (!has_exited_ && !std::holds_alternative<Started>(reply)) violation("a message out of turn");
  co_return !has_exited_;
}

Task<bool> Job::write(std::string_view bytes) {
  const StreamId id = stream_of(id_, Stdio::In);
  Mux& mux = link_.mux_;
  const auto is_shut = [&] { return !is_open(Stdio::In) || mux.unwanted(id); };
  while (!bytes.empty()) {
    co_await link_.changed_.until([&] { return is_shut() || mux.room(id) > 0; });
    if (is_shut()) co_return false;
    const auto part = bytes.substr(0, mux.room(id));
    mux.send(id, part);
    bytes.remove_prefix(part.size());
    link_.changed_.notify();
  }
  co_return true;
}

void Job::finish_input() {
  if (std::exchange(is_open(Stdio::In), false)) link_.mux_.finish(stream_of(id_, Stdio::In));
  link_.changed_.notify();
}

Task<std::string> Job::read(Stdio stdio) {
  const StreamId id = stream_of(id_, stdio);
  Mux& mux = link_.mux_;
  if (!is_open(stdio)) co_return "";
  co_await link_.changed_.until([&] { return !mux.peek(id).empty() || mux.drained(id); });
  std::string bytes(mux.peek(id));
  bytes.empty() ? close(stdio) : mux.consume(id, bytes.size());
  link_.changed_.notify();
  co_return bytes;
}

void Job::close(Stdio stdio) {
  if (std::exchange(is_open(stdio), false)) link_.mux_.close(stream_of(id_, stdio));
  link_.changed_.notify();
}

}  // namespace cloche::wire
