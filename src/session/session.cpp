#include "session/session.h"

#include "backend/capability_check.h"
#include "base/scope_exit.h"
#include "session/saved/files.h"

namespace cloche {

Session::Session(Dispatcher& dispatcher, SavedCatalog& catalog, const SessionListener& listener,
                 Tenant owner, Opening opening)
    : dispatcher_(dispatcher),
      listener_(listener),
      id_(std::move(opening.id)),
      owner_(std::move(owner)),
      spec_(std::move(opening.spec)),
      opened_(Clock::now() - opening.age),
      sandbox_(dispatcher, owner_, spec_, std::move(opening.lease), std::move(opening.base_result),
               [this](Workload& workload) { commands_.add_to(workload); }),
      commands_(sandbox_,
                [this](const CommandSpec& command, const Result& result) {
                  if (!is_handed_over()) listener_.on_command_end(*this, command, result);
                }),
      saver_({id_, unix_seconds() - in_seconds(opening.age), sandbox_, record_, commands_,
              checkpoints_, cells_},
             catalog, std::move(opening.folder),
             [this] { listener_.on_event("saved", info(), ""); }) {
  record_.packages[spec_.sandbox.registry()] = spec_.sandbox.packages;
  if (spec_.signing_key.empty()) spec_.signing_key = new_id();
}

Task<> Session::live() {
  const ScopeExit leave([this] {
    checkpoints_.discard_all();
    gone_.set();
  });
  const auto services = [this] { return either(commands_.serve(), cells_.tool_calls().serve()); };
  co_await either(sandbox_.live(services),
                  both(both(expire_with_age(), pause_with_age()), act_when_idle()));
  if (!is_handed_over()) listener_.on_event("ended", info(), state().cause_of_end());
  co_await saver_.release(is_closed_);
}

void Session::reconfigure(const Quota& quota, const Ceilings& ceilings) {
  owner_.quota = quota;
  if (!state().has_ended()) network_.update_secrets(ceilings);
}

void Session::close(std::string cause) {
  is_closed_ = true;
  end(std::move(cause));
}

Task<> Session::set_lifetime(double seconds, bool then_pauses, int64_t most_seconds) {
  if (then_pauses) require_snapshots(*sandbox_.hardware().backend, "a pause");
  const double end = std::floor((in_seconds(age()) + seconds) * 1000) / 1000;
  const auto most = static_cast<double>(most_seconds);
  spec_.max_lifetime = then_pauses ? most : std::min(end, most);
  spec_.pause_at = then_pauses ? std::optional(end) : std::nullopt;
  ++lifetime_changes_;
  lifetime_changed_.notify();
  return saver_.update_settings();
}

Task<> Session::annotate(std::string annotation) {
  spec_.annotation = std::move(annotation);
  return saver_.update_settings();
}

Task<bool> Session::until_age(double seconds) {
  const uint64_t seen = lifetime_changes_;
  auto changed = lifetime_changed_.until([&] { return lifetime_changes_ != seen; });
  co_await either(sleep_for(from_seconds(seconds) - age()), std::move(changed));
  co_return lifetime_changes_ == seen;
}

Task<> Session::expire_with_age() {
  for (bool is_due = false; !is_due;) is_due = co_await until_age(spec_.max_lifetime);
  close(expiry_cause(spec_));
  co_await forever();
}

// A pause that fails is tried again. A front end's session stays paused until it has a new
// lifetime, so it is paused again if something else wakes it.
Task<> Session::pause_with_age() {
  constexpr double kNever = 1e9;
  for (double due = spec_.pause_at.value_or(kNever); !state().has_ended();) {
    const uint64_t seen = lifetime_changes_;
    const bool is_due = co_await until_age(due);
    if (is_due && !sandbox_.is_paused() && resuming_.is_free()) {
      auto changed = lifetime_changed_.until([&] { return lifetime_changes_ != seen; });
      co_await either(pauser_.pause_as_idle(), std::move(changed));
    }
    due = sandbox_.is_paused() && spec_.annotation.empty() ? kNever : in_seconds(age() + 10s);
    if (lifetime_changes_ != seen) due = spec_.pause_at.value_or(kNever);
  }
}

// A use only moves the deadline later, so no use has to wake this task. A pause is a use too, so
// one that fails is tried again after the same time.
Task<> Session::act_when_idle() {
  const Duration timeout = from_seconds(spec_.idle_timeout);
  const auto idle = [this] {
    return pauser_.is_paused_by_caller() ? Duration()
                                         : std::min(sandbox_.idle_time(), commands_.idle_time());
  };
  while (!state().has_ended()) {
    if (idle() < timeout) {
      co_await sleep_for(timeout - idle());
    } else if (sandbox_.pauses_when_idle()) {
      co_await pauser_.pause_as_idle();
    } else {
      close(cat("it expired after ", spec_.idle_timeout, " s without use (idle_timeout)"));
    }
  }
}

Task<SharedCheckpoint> Session::checkpoint(bool is_kept) {
  require_snapshots(*sandbox_.hardware().backend, is_kept ? "a checkpoint" : "a fork");
  if (is_kept) checkpoints_.check_room();
  SharedCheckpoint checkpoint;
  co_await cells_.enqueue(make_checkpoint(is_kept, checkpoint));
  co_return checkpoint;
}

// Only by resuming does a loaded session find out whether its memory can be used.
Task<> Session::make_checkpoint(bool is_kept, SharedCheckpoint& made) {
  if (saver_.is_loaded()) co_await sandbox_.wake();
  made = co_await checkpoints_.make_in_own_turn();
  if (!is_kept) co_return;
  checkpoints_.keep(made);
  if (sandbox_.is_paused()) co_await update_save();
}

Task<> Session::reboot() {
  if (!spec_.is_detached)
    refuse("only a detached session can be rebooted; use reset, or open one with detached");
  co_await pauser_.pause();
  saver_.reboot_at_resume();
  const ScopeExit leave([this] { saver_.cancel_reboot(); });
  co_await sandbox_.hold(sandbox_.wake());
}

Task<Fd> Session::changed_files() {
  require_snapshots(*sandbox_.hardware().backend, "keeping only a session's changes");
  const SharedCheckpoint now = co_await checkpoint(false);
  Fd file;
  co_await sandbox_.hold(assign(file, files_of(sandbox_, *now)));
  co_return file;
}

Task<> Session::discard(SharedCheckpoint checkpoint) {
  checkpoints_.discard(std::exchange(checkpoint, nullptr));
  if (spec_.is_detached) co_await update_save();
}

Task<> Session::update_save() {
  const SessionState::Transition transition(sandbox_.state());
  co_await transition.begin();
  co_await sandbox_.run_to_completion(saver_.update_checkpoints());
}

// A rollback takes no turn, but counts against the rate. A paused session is charged as it wakes.
Task<> Session::roll_back(SharedCheckpoint checkpoint) {
  const auto charge_and_roll_back = [&]() -> Task<> {
    if (!sandbox_.is_paused()) dispatcher_.admission().charge(owner_);
    co_await checkpoints_.roll_back(checkpoint);
  };
  co_await cells_.enqueue(charge_and_roll_back());
}

SessionInfo Session::info() const {
  return {.id = id_,
          .owner = owner_.name,
          .spec = spec_,
          .record = record_,
          .base_result = sandbox_.base_result(),
          .notices = sandbox_.notices(),
          .age = age(),
          .idle = sandbox_.idle_time(),
          .is_busy = sandbox_.foreground_jobs() > 0,
          .is_paused = sandbox_.is_paused(),
          .is_saved = saver_.is_current(),
          .pauses_when_idle = sandbox_.pauses_when_idle()};
}

}  // namespace cloche
