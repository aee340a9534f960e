// The host's end of a connection to an agent.
#pragma once

#include <deque>

#include "io/async.h"
#include "wire/mux.h"

namespace cloche::wire {

class Link {
  struct JobState {
    std::deque<GuestMessage> replies;
    std::array<bool, 4> is_open = {true, true, true, true};
    bool has_started = false;
    bool has_exited = false;
    uint64_t written = 0;
  };

 public:
  // All that the host knows of the connection. If saved while quiesced, it matches a snapshot.
  struct State {
    Mux mux{kLargestGuestMessage};
    std::map<JobId, JobState> jobs = {{0, {}}};
    size_t late_replies_allowed = 0;  // Replies that abandoned jobs may still send.
    JobId last_job = 0;

    static auto fields(auto& self) {
      return std::tie(self.mux, self.jobs, self.late_replies_allowed, self.last_job);
    }
  };

  // The caller keeps ownership of the socket. With -1 there is none, and the link's clock stops.
  explicit Link(int socket) : socket_(socket) {}
  void attach(int socket);

  // Moves bytes while `conversation` runs. Every task below, and every Job's, must run during such
  // a call, which throws if the guest breaks the protocol or hangs up.
  Task<> drive(Task<> conversation);

  // Sends Hello with fresh entropy and the time, and waits for the answer.
  Task<> handshake(bool is_copy = false);
  // Sends a message, and waits for its Done.
  Task<> command(HostMessage message);
  // Sends a message that starts no job, and waits for its answer.
  template <class Reply>
  Task<Reply> ask(HostMessage message) {
    send(message);
    co_return co_await expect<Reply>(0);
  }
  void send(const HostMessage& message);
  // Waits until the guest has read its messages, and let go of the jobs that have ended. Await this
  // before starting a job on the guest's request, or the guest could fill the host's memory.
  Task<> until_caught_up();

  // Lets go of the socket with nothing in flight. Jobs wait for the next handshake.
  Task<> quiesce(Quiesce message);
  // Takes the socket of a quiesced guest up again, only to ask it FindConnecting.
  Task<bool> was_connecting(int socket);
  [[nodiscard]] const State& state() const { return state_; }
  // Restores a state saved while quiesced, and kills all its jobs but `kept`. No Job may exist.
  void inherit(State state, const std::vector<JobId>& kept);

 private:
  friend class Job;

  template <class Kind>
  Task<Kind> expect(JobId job) {
    GuestMessage reply = co_await receive(job);
    if (auto* message = std::get_if<Kind>(&reply)) co_return std::move(*message);
    violation("a message out of turn");
  }

  Task<GuestMessage> receive(JobId job);
  void deliver(const Message& message);
  void close(JobId job, Stdio stdio);
  void abandon(JobId job, uint8_t signal);
  Task<> elapse(Duration time);
  Task<> carry();
  Task<> read_socket(uint64_t attachment);
  Task<> write_socket(uint64_t attachment);

  int socket_;
  uint64_t attachment_ = 0;  // Counts the changes of socket.
  Clock::time_point detached_since_ = Clock::now();
  Duration time_detached_{};
  State state_;
  Condition changed_, reattached_;
};

// One job in the guest, started by a message. If the job is still running, the destructor stops it
// and closes its streams, so the link stays usable whenever a task is cancelled.
class Job {
 public:
  template <class JobMessage>
  Job(Link& link, JobMessage message) : Job(link) {
    message.job = id_;
    link_.send(std::move(message));
  }
  // Takes over a job that the link has inherited. Its first reply is Started once more.
  Job(Link& link, JobId id);
  Job(const Job&) = delete;
  ~Job() { link_.abandon(id_, 0); }  // NOLINT(bugprone-exception-escape): its streams are known.

  // The job's next reply, which must be of this type.
  template <class Kind>
  Task<Kind> expect() {
    Kind reply = co_await link_.expect<Kind>(id_);
    state_.has_started = state_.has_started || std::is_same_v<Kind, Started>;
    state_.has_exited = state_.has_exited || std::is_same_v<Kind, Exited>;
    co_return reply;
  }

  // Sleeps for that much of the link's time, which is what a guest can be held to.
  Task<> elapse(Duration time) { return link_.elapse(time); }
  // Like `within` in io/async.h, but measured by the link's clock.
  template <class T>
  Task<std::optional<T>> within(Duration time, Task<T> task) {
    std::optional<T> value;
    co_await either(assign(value, std::move(task)), elapse(time));
    co_return value;
  }
  template <class Kind>
  Task<std::optional<Kind>> expect_within(Duration time) {
    return within(time, expect<Kind>());
  }

  // True if the next reply is Started, and false if it is Exited.
  Task<bool> has_started();
  [[nodiscard]] bool has_exited() const { return state_.has_exited; }

  // False if the guest wants no more, or the input has been finished.
  Task<bool> write(std::string_view bytes);
  [[nodiscard]] uint64_t written() const { return state_.written; }
  void finish_input() { close(Stdio::In); }

  // The next bytes; "" at the end.
  Task<std::string> read(Stdio stdio);
  // The rest of the stream is dropped.
  void close(Stdio stdio) { link_.close(id_, stdio); }

  [[nodiscard]] JobId id() const { return id_; }
  void stop(uint8_t signal = 0) { link_.send(Stop{id_, signal}); }
  void limit_cpu(Duration limit) { link_.send(LimitCpu{id_, static_cast<uint64_t>(limit / 1us)}); }
  void postpone(Duration by) { link_.send(Postpone{id_, static_cast<uint64_t>(by / 1us)}); }
  void resize(TerminalSize size) { link_.send(Resize{id_, size}); }
  void decide(bool is_granted) { link_.send(EgressDecision{id_, is_granted}); }

 private:
  explicit Job(Link& link);
  [[nodiscard]] bool is_open(Stdio stdio) const {
    return state_.is_open.at(static_cast<size_t>(stdio));
  }

  Link& link_;
  JobId id_;
  Link::JobState& state_;
};

}  // namespace cloche::wire
