#include "session/pauser.h"

#include "backend/capability_check.h"

namespace cloche {
namespace {

constexpr Duration kWaitForOtherCalls = 5s;
constexpr Duration kWaitForGuest = 2s;
constexpr Duration kTimeBetweenAttempts = 5s;

}  // namespace

Task<> Pauser::pause() {
  require_snapshots(*sandbox_.hardware().backend, "a pause");
  return cells_.enqueue(pause_when_unused());
}

Task<> Pauser::pause_when_unused() {
  is_for_room_ = false;
  if (sandbox_.is_paused()) {
    const SessionState::Transition transition(sandbox_.state());
    co_await transition.begin();
    if (sandbox_.is_paused()) co_return co_await sandbox_.run_to_completion(saver_.save());
  }
  co_await within(kWaitForOtherCalls, sandbox_.until_unused_beside_cells());
  SessionSandbox::Turn turn;
  if (!sandbox_.is_in_use_beside_cells())
    turn = co_await sandbox_.take_turn(sandbox_.spec().exec, false);
  SessionState::Transition transition(sandbox_.state());
  co_await transition.begin();
  if (sandbox_.is_in_use_beside_cells()) {
    throw Error(Fault::Busy,
                "the session cannot pause while another call is using it; let that one end", 1);
  }
  co_await save_and_pause(transition);
}

Task<> Pauser::save_and_pause(SessionState::Transition& transition) {
  return sandbox_.pause(
      transition, [this](Checkpoint& checkpoint) { checkpoints_.save_to(checkpoint); },
      saver_.save());
}

// Nobody waits for such a pause, so its failure goes to the operator.
void Pauser::report(const std::exception& failure) const {
  if (sandbox_.state().has_ended()) return;
  sandbox_.dispatcher().progress()(
      cat("a session of the key ", quote(sandbox_.owner().name), ": ", as_error(failure).what()));
}

Task<> Pauser::attempt(Task<> step) {
  try {
    co_await std::move(step);
  } catch (const std::exception& failure) {
    report(failure);
  }
}

Task<> Pauser::pause_as_idle() { return attempt(pause()); }

Task<> Pauser::save_and_end() {
  const Mutex::Lock no_cells(cells_.mutex());
  co_await no_cells.acquire();
  SessionState::Transition transition(sandbox_.state());
  co_await transition.begin();
  if (sandbox_.state().has_ended()) co_return;
  sandbox_.update_priority();
  if (sandbox_.is_paused()) {
    co_await attempt(sandbox_.run_to_completion(saver_.save()));
  } else if (sandbox_.hardware().backend->capabilities().snapshots) {
    co_await attempt(save_and_pause(transition));
  }
  if (!sandbox_.is_paused() && !sandbox_.state().has_ended())
    co_await attempt(sandbox_.run_to_completion(saver_.save_files_only()));
  sandbox_.state().end(std::string(saver_.is_current() ? kSavedAtShutdown : kShutDown));
}

bool Pauser::may_pause_for_room(bool is_urgent) const {
  const auto now = Clock::now();
  if (sandbox_.state().phase() != SessionState::Phase::Running || sandbox_.is_in_use() ||
      !cells_.is_empty() || now < last_failure_ + kTimeBetweenAttempts ||
      !sandbox_.hardware().backend->capabilities().snapshots)
    return false;
  return is_urgent || (now >= last_found_busy_ + kTimeBetweenAttempts &&
                       commands_.running_in_background() == 0 && !sandbox_.is_reachable());
}

// A guest that does not answer at once is taken to be busy.
Task<bool> Pauser::has_processes() {
  wire::Job job(sandbox_.link(), wire::FindProcesses());
  const auto answer = co_await job.expect_within<wire::Exited>(kWaitForGuest);
  co_return !answer || answer->code != 0;
}

// This takes no CPU turn, because the runs that are waiting for this pause may hold all the CPUs.
Task<bool> Pauser::pause_for_room(bool is_urgent) {
  if (!may_pause_for_room(is_urgent)) co_return false;
  // `may_pause_for_room` found both locks free, so they are acquired without waiting.
  const Mutex::Lock no_cells(cells_.mutex());
  SessionState::Transition transition(sandbox_.state());
  sandbox_.update_priority();
  try {
    bool is_busy = false;
    if (!is_urgent) co_await sandbox_.run_to_completion(assign(is_busy, has_processes()));
    if (!is_urgent && (is_busy || sandbox_.is_in_use())) {
      last_found_busy_ = Clock::now();
      co_return false;
    }
    is_for_room_ = true;
    co_await save_and_pause(transition);
  } catch (const std::exception& failure) {
    last_failure_ = Clock::now();
    if (!sandbox_.is_paused()) co_return false;
    report(failure);
  }
  if (is_urgent) {
    sandbox_.add_notice({WarningCode::SessionWasPaused,
                         "the server ran short of memory and paused the session, so its "
                         "work in the background stood still"});
  }
  co_return true;
}

}  // namespace cloche
