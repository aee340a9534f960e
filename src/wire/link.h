// The host's end of a connection to an agent.
#pragma once

#include <deque>

#include "base/async.h"
#include "wire/mux.h"

namespace cloche::wire {

class Link {
 public:
  // `socket` stays the caller's.
  explicit Link(int socket) : socket_(socket) {}

  // Moves bytes while `conversation` runs. Every task below must run inside such a call, which
  // throws if the guest breaks the protocol or hangs up.
  Task<> drive(Task<> conversation);

  // Sends Hello with fresh entropy and the time, and waits for the answer.
  Task<> greet();

  void send(const Order& order);

  // The next message, which must be of this type.
  template <class Message>
  Task<Message> expect() {
    Reply reply = co_await receive();
    if (auto* message = std::get_if<Message>(&reply)) co_return std::move(*message);
    violation("a message out of turn");
  }

  // Opens a job's three streams.
  JobId open_job();
  // False if the guest wants no more. Either way, `finish` must follow in the end.
  Task<bool> write(StreamId id, std::string_view bytes);
  void finish(StreamId id);
  // The next bytes. "" is the end, which also closes the stream.
  Task<std::string> read(StreamId id);

 private:
  Task<Reply> receive();
  Task<> read_socket();
  Task<> write_socket();

  int socket_;
  Mux mux_{kLargestReply};
  std::deque<Reply> replies_;
  Condition changed_;
  JobId last_job_ = 0;
};

}  // namespace cloche::wire
