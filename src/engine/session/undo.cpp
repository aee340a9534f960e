// Checkpoints, rollbacks and pauses: the steps that save a session's machine, or replace it.
//
// The link outlives each machine. A checkpoint holds the link's state at rest, so a copy of the
// machine takes the conversation up in mid-sentence, and its background commands go on.
#include "engine/capability_check.h"
#include "engine/session/session.h"

namespace cloche {
namespace {

constexpr size_t kMostCheckpoints = 256;
constexpr Duration kPatienceWithCalls = 5s;
constexpr Duration kPatienceWithGuest = 2s;
constexpr Duration kTimeBetweenAttempts = 5s;

bool has_failed(const Result& result) {
  return result.status == Status::Timeout || result.status == Status::CpuLimit ||
         result.status == Status::OutOfMemory || result.loss == wire::Loss::DuringCell;
}

Task<> unless_halted(Task<> change, Latch& halted, const std::string& ending) {
  const bool is_done = co_await race(std::move(change), halted.wait());
  if (!is_done) throw ended_error(ending.empty() ? "its sandbox stopped" : ending);
}

}  // namespace

// Half a change would leave no session, so a caller who gives up has to wait for it. The caller
// must be first in `moves_`.
Task<> Session::move(Task<> change) {
  try {
    co_await shielded(unless_halted(std::move(change), halted_, ending_));
  } catch (const Error& error) {
    if (error.fault() == Fault::GuestFailure) end(error.what());
    throw;
  }
}

Task<SharedCheckpoint> Session::checkpoint(bool is_listed) {
  require_snapshots(*loan_.sandbox->hardware()->backend, is_listed ? "a checkpoint" : "a fork");
  if (is_listed && checkpoints_.size() >= kMostCheckpoints) {
    fail(Fault::QuotaExceeded, "the session has ", kMostCheckpoints, " checkpoints; discard some");
  }
  SharedCheckpoint checkpoint;
  co_await in_turn(checkpoint_step(checkpoint));
  if (is_listed && std::ranges::count(checkpoints_, checkpoint) == 0)
    checkpoints_.push_back(checkpoint);
  co_return checkpoint;
}

Task<> Session::checkpoint_step(SharedCheckpoint& checkpoint) {
  checkpoint = paused_;
  if (checkpoint) co_return;
  Turn turn;
  co_await take_turn(request_.request, turn, false);
  co_await make_room_to_save();
  const Place place(moves_, changed_);
  co_await place.until_first();
  co_await move(save(checkpoint, false));
}

Task<> Session::make_room_to_save() {
  return dispatcher_.make_room_on_disk(owner_, Vault::room_needed_mb(*loan_.sandbox));
}

SharedCheckpoint Session::find_checkpoint(std::optional<std::string_view> id) const {
  if (!id && checkpoints_.empty())
    fail(Fault::NotFound, "the session has no checkpoint; make one first");
  if (!id) return checkpoints_.back();
  const auto found = std::ranges::find(checkpoints_, *id, &Checkpoint::id);
  if (found != checkpoints_.end()) return *found;
  fail(Fault::NotFound, "the session has no checkpoint ", quote(*id),
       "; it may have been discarded, or be another session's");
}

Task<> Session::save(SharedCheckpoint& checkpoint, bool then_pause) {
  Sandbox& sandbox = *loan_.sandbox;
  const auto saved = std::make_shared<Checkpoint>();
  co_await sandbox.rest();
  const auto written_mb = static_cast<int64_t>(sandbox.machine()->disk_bytes() / kMiB);
  const int64_t own_mb =
      then_pause ? std::max<int64_t>(loan_.ticket->held().disk_mb - written_mb, 0) : 0;
  std::exception_ptr failure;
  try {
    saved->vm = co_await dispatcher_.vault().save(sandbox, owner_, own_mb);
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  if (failure) {
    co_await sandbox.carry_on(false);
    std::rethrow_exception(failure);
  }
  saved->id = new_id();
  saved->link = link().state();
  saved->record = record_;
  for (const auto& [number, command] : commands_) {
    if (auto running = command->save()) saved->commands.emplace(number, std::move(*running));
  }
  checkpoint = saved;
  if (!then_pause) co_return co_await sandbox.carry_on(false);

  const auto machine = sandbox.exchange(nullptr, nullptr);
  co_await machine->end();
  loan_.ticket.reset();
  // A client that kept its connection would wait for ever. One that makes another wakes it.
  co_await connections_.trip([] {});
}

Task<> Session::pause() {
  require_snapshots(*loan_.sandbox->hardware()->backend, "a pause");
  return in_turn(pause_step());
}

Task<> Session::pause_step() {
  is_paused_for_room_ = false;
  if (is_paused()) co_return;
  const auto is_alone = [this] { return users_beside_ == 0; };
  co_await within(kPatienceWithCalls, changed_.until(is_alone));
  Turn turn;
  if (is_alone()) co_await take_turn(request_.request, turn, false);
  const Place place(moves_, changed_);
  co_await place.until_first();
  if (!is_alone()) {
    throw Error(Fault::Busy,
                "the session cannot pause while another call is using it; let that one end", 1);
  }
  co_await move(save(paused_, true));
}

bool Session::may_pause_for_room(bool is_urgent) const {
  const bool is_free = users_ == 0 && line_.empty() && moves_.empty() && !ended_.is_set();
  if (!is_free || is_paused() || Clock::now() < failed_to_pause_ + kTimeBetweenAttempts ||
      !loan_.sandbox->hardware()->backend->capabilities().snapshots)
    return false;
  const bool is_reachable =
      loan_.gateway && (loan_.gateway->connections() > 0 || !loan_.gateway->ports().empty());
  return is_urgent || (Clock::now() >= found_at_work_ + kTimeBetweenAttempts &&
                       background_.size() == 0 && !is_reachable);
}

// A guest that does not answer at once is at work.
Task<bool> Session::has_processes() const {
  wire::Job job(link(), wire::FindProcesses());
  const auto answer = co_await job.expect_within<wire::Exited>(kPatienceWithGuest);
  co_return !answer || answer->code != 0;
}

// It waits for no CPU, which may be held by the very runs that are waiting for this.
Task<bool> Session::pause_for_room(bool is_urgent) {
  if (!may_pause_for_room(is_urgent)) co_return false;
  const Place first_of_steps(line_, changed_);
  const Place first_of_moves(moves_, changed_);
  watch_.update_priority();
  try {
    bool is_at_work = true;
    if (!is_urgent) co_await move(assign(is_at_work, has_processes()));
    if (!is_urgent && (is_at_work || users_ > 0)) {
      found_at_work_ = Clock::now();
      co_return false;
    }
    is_paused_for_room_ = true;
    co_await move(save(paused_, true));
  } catch (const std::exception& failure) {
    if (is_cancellation(failure)) throw;
    failed_to_pause_ = Clock::now();
    co_return false;
  }
  was_held_up_ = was_held_up_ || is_urgent;
  co_return true;
}

Task<> Session::wake() {
  if (!is_paused() && moves_.empty()) co_return;
  const Place place(moves_, changed_);
  co_await place.until_first();
  if (is_paused()) co_await restore(paused_, false);
}

Task<> Session::roll_back(SharedCheckpoint checkpoint) {
  return in_turn(roll_back_step(std::move(checkpoint)));
}

// It waits for no CPU, which may be held by the very commands that it is about to end.
Task<> Session::roll_back_step(SharedCheckpoint checkpoint) {
  const Place place(moves_, changed_);
  co_await place.until_first();
  if (!is_paused()) dispatcher_.charge(owner_);
  co_await restore(std::move(checkpoint), true);
}

Task<> Session::undo_if_failed(SharedCheckpoint before, Result& result) {
  if (!has_failed(result)) co_return;
  try {
    const Place place(moves_, changed_);
    co_await place.until_first();
    co_await restore(std::move(before), true);
    result.state = State::RolledBack;
    result.changed_files.clear();
    result.variables.clear();
    std::erase(result.warnings, kIncompleteChanges);
  } catch (const Error& error) {
    if (ended_.is_set() || halted_.is_set()) throw;
    result.warnings.push_back(cat("the cell could not be undone: ", error.what()));
  }
}

// Until the new machine runs, a failure leaves the session as it was.
Task<> Session::restore(SharedCheckpoint checkpoint, bool goes_back) {
  std::unique_ptr<Admission::Ticket> ticket;
  if (is_paused()) ticket = co_await dispatcher_.reserve(request_.request, owner_);
  // For a moment there are two machines. A VM only maps its checkpoint, where gVisor loads it.
  const auto second_mb =
      std::min(static_cast<int64_t>(checkpoint->vm->bytes / kMiB), request_.request.memory_mb);
  std::unique_ptr<Admission::Ticket> second;
  if (!ticket && checkpoint->vm->hardware->size.is_exact)
    second = co_await dispatcher_.reserve_memory(owner_, second_mb);
  auto machine = co_await Dispatcher::restore(*checkpoint->vm);
  const ScopeExit leave([&] {
    if (!ticket || is_paused()) return;
    loan_.ticket = std::move(ticket);
    loan_.settle();
  });
  co_await move(switch_to(std::move(machine), checkpoint, goes_back));
}

Task<> Session::switch_to(std::unique_ptr<backend::Machine> machine, SharedCheckpoint checkpoint,
                          bool goes_back) {
  std::shared_ptr<backend::Machine> old;
  const std::function<void()> swap = [&] {
    old = loan_.sandbox->exchange(std::move(machine), checkpoint->vm);
    paused_.reset();
    last_use_ = Clock::now();
    if (!goes_back) return;
    drop_commands();
    checkpoint->hand_to(link());
    take_up(*checkpoint);
  };
  if (goes_back) {
    co_await jobs_.trip(swap);
  } else {
    swap();
  }
  auto greeting = loan_.sandbox->carry_on(goes_back);
  if (old) greeting = both(std::move(greeting), old->end());
  co_await std::move(greeting);
}

void Session::take_up(const Checkpoint& checkpoint) {
  record_ = checkpoint.record;
  for (const auto& [number, saved] : checkpoint.commands) {
    const auto command = std::make_shared<BackgroundCommand>(link(), saved);
    if (commands_.contains(number)) command->replace(*commands_[number]);
    enlist(number, command);
  }
}

}  // namespace cloche
