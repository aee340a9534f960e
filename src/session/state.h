// The states of a session.
//
//   running --> saving --> running    a checkpoint or a rollback
//               saving --> paused     a pause
//   paused  --> saving --> running    the next call that needs the sandbox
//   any     --> ended                 for good
//
// "Saving" covers all the time in which the machine is being saved or replaced.
#pragma once

#include <memory>

#include "base/error.h"
#include "io/mutex.h"

namespace cloche {

struct Checkpoint;
using SharedCheckpoint = std::shared_ptr<const Checkpoint>;

inline constexpr std::string_view kShutDown = "the server has shut down";
inline constexpr std::string_view kSavedAtShutdown = "the server has saved it and shut down";

// The error for a session that ended for `cause`.
inline Error ended_error(std::string_view cause) {
  if (cause == kSavedAtShutdown)
    return {Fault::SessionEnded, cat("the session has stopped: ", cause, "; attach to it again")};
  return {Fault::SessionEnded, cat("the session has ended: ", cause, "; make a new one")};
}

class SessionState {
 public:
  enum class Phase : uint8_t { Running, Saving, Paused, Ended };

  // The session is in the Saving phase while a Transition exists. Transitions run one at a time.
  class Transition {
   public:
    explicit Transition(SessionState& state) : state_(state), lock_(state.transitions_) {}

    // Waits for earlier transitions. Await this before calling `pause_at` or `resume`.
    Task<> begin() const { return lock_.acquire(); }
    void pause_at(SharedCheckpoint checkpoint) { set(std::move(checkpoint)); }
    void resume() { set(nullptr); }

   private:
    void set(SharedCheckpoint checkpoint) {
      if (!lock_.is_held()) throw std::logic_error("a session's transitions overlap");
      state_.paused_at_ = std::move(checkpoint);
    }

    SessionState& state_;
    Mutex::Lock lock_;
  };

  [[nodiscard]] Phase phase() const {
    if (ended_.is_set()) return Phase::Ended;
    if (is_saving()) return Phase::Saving;
    return paused_at_ ? Phase::Paused : Phase::Running;
  }
  [[nodiscard]] bool is_saving() const { return !transitions_.is_free(); }
  // What the session will resume from. Null unless a pause has taken its machine.
  [[nodiscard]] const SharedCheckpoint& paused_at() const { return paused_at_; }

  // `cause` follows "the session has ended: ". The first cause wins.
  void end(std::string cause) {
    if (!ended_.is_set()) cause_of_end_ = std::move(cause);
    ended_.set();
  }
  [[nodiscard]] bool has_ended() const { return ended_.is_set(); }
  [[nodiscard]] const std::string& cause_of_end() const { return cause_of_end_; }
  Task<> until_ended() { return ended_.wait(); }
  // After the end: waits for the transitions that are under way, and frees the pause's checkpoint.
  Task<> release() {
    co_await transitions_.until_free();
    paused_at_.reset();
  }

 private:
  Mutex transitions_;
  SharedCheckpoint paused_at_;
  std::string cause_of_end_;
  Latch ended_;
};

}  // namespace cloche
