#include "wire/link.h"

#include <sys/random.h>
#include <sys/socket.h>

#include "base/codec.h"

namespace cloche::wire {
namespace {

constexpr size_t kMostUnreadReplies = 8;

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
  send(hello);
  co_await expect<Done>();
}

void Link::send(const Order& order) {
  mux_.send_message(encode(order));
  changed_.notify();
}

Task<Reply> Link::receive() {
  co_await changed_.until([this] { return !replies_.empty(); });
  Reply reply = std::move(replies_.front());
  replies_.pop_front();
  co_return reply;
}

JobId Link::open_job() {
  const JobId job = ++last_job_;
  mux_.open_sender(stream_of(job, Stdio::In));
  mux_.open_receiver(stream_of(job, Stdio::Out));
  mux_.open_receiver(stream_of(job, Stdio::Err));
  return job;
}

Task<bool> Link::write(StreamId id, std::string_view bytes) {
  while (!bytes.empty()) {
    co_await changed_.until([&] { return mux_.unwanted(id) || mux_.room(id) > 0; });
    if (mux_.unwanted(id)) co_return false;
    const auto part = bytes.substr(0, mux_.room(id));
    mux_.send(id, part);
    bytes.remove_prefix(part.size());
    changed_.notify();
  }
  co_return true;
}

void Link::finish(StreamId id) {
  mux_.finish(id);
  changed_.notify();
}

Task<std::string> Link::read(StreamId id) {
  co_await changed_.until([&] { return !mux_.peek(id).empty() || mux_.drained(id); });
  std::string bytes(mux_.peek(id));
  if (bytes.empty()) {
    mux_.close(id);
  } else {
    mux_.consume(id, bytes.size());
  }
  changed_.notify();
  co_return bytes;
}

Task<> Link::read_socket() {
  while (true) {
    const std::string bytes = co_await read_next(socket_);
    if (bytes.empty()) hung_up();
    mux_.feed(bytes);
    while (const auto payload = mux_.next_message()) {
      auto reply = decode<Reply>(*payload);
      if (const auto* failed = std::get_if<Failed>(&reply)) {
        fail(Fault::GuestFailure, "the sandbox's agent failed: ", printable(failed->message));
      }
      if (replies_.size() == kMostUnreadReplies) violation("messages that nobody asked for");
      replies_.push_back(std::move(reply));
    }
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

}  // namespace cloche::wire
