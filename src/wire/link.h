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

  // Moves bytes while `conversation` runs. Every task below, and every Job's, must run during such
  // a call, which throws if the guest breaks the protocol or hangs up.
  Task<> drive(Task<> conversation);

  // Sends Hello with fresh entropy and the time, and waits for the answer.
  Task<> greet();
  // Sends an order, and waits for its Done.
  Task<> command(Order order);
  void send(const Order& order);
  // Waits until the guest has read its orders, and let go of the jobs that have ended. Whoever
  // starts jobs at the guest's wish does this first, or else it could fill the host's memory.
  Task<> until_caught_up();

 private:
  friend class Job;

  template <class Kind>
  Task<Kind> expect(JobId job) {
    Reply reply = co_await receive(job);
    if (auto* message = std::get_if<Kind>(&reply)) co_return std::move(*message);
    violation("a message out of turn");
  }

  Task<Reply> receive(JobId job);
  void deliver(const Message& message);
  Task<> read_socket();
  Task<> write_socket();

  int socket_;
  Mux mux_{kLargestReply};
  std::map<JobId, std::deque<Reply>> replies_ = {{0, {}}};
  size_t strays_allowed_ = 0;  // Replies that abandoned jobs may still send.
  Condition changed_;
  JobId last_job_ = 0;
};

// One job, from its order on. If it is not over by then, the destructor stops it and lets go of its
// streams, so the link stays of use whenever a task is cancelled.
class Job {
 public:
  template <class JobOrder>
  Job(Link& link, JobOrder order) : Job(link) {
    order.job = id_;
    link_.send(std::move(order));
  }
  Job(const Job&) = delete;
  ~Job();

  // The job's next reply, which must be of this type.
  template <class Kind>
  Task<Kind> expect() {
    Kind reply = co_await link_.expect<Kind>(id_);
    has_exited_ = has_exited_ || std::is_same_v<Kind, Exited>;
    co_return reply;
  }

  // True if the next reply is Started, and false if it is Exited.
  Task<bool> has_started();

  // False if the guest wants no more, or the input has been finished.
  Task<bool> write(std::string_view bytes);
  void finish_input();

  // The next bytes; "" at the end.
  Task<std::string> read(Stdio stdio);
  // The rest of the stream is dropped.
  void close(Stdio stdio);

  void stop(uint8_t signal = 0) { link_.send(Stop{id_, signal}); }
  void judge(bool is_granted) { link_.send(Verdict{id_, is_granted}); }

 private:
  explicit Job(Link& link);
  bool& is_open(Stdio stdio) { return is_open_.at(static_cast<size_t>(stdio)); }

  Link& link_;
  JobId id_;
  std::array<bool, 4> is_open_ = {true, true, true, true};
  bool has_exited_ = false;
};

}  // namespace cloche::wire
