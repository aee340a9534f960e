#include "session/checkpoints.h"

namespace cloche {
namespace {

constexpr size_t kMostCheckpoints = 256;

}  // namespace

Task<SharedCheckpoint> Checkpoints::make() {
  return sandbox_.save([this](Checkpoint& checkpoint) { save_to(checkpoint); });
}

Task<SharedCheckpoint> Checkpoints::make_in_own_turn() {
  if (sandbox_.is_paused()) co_return sandbox_.state().paused_at();
  const auto turn = co_await sandbox_.take_turn(sandbox_.spec().exec, false);
  co_return co_await make();
}

Task<> Checkpoints::roll_back(SharedCheckpoint checkpoint) {
  const std::function<void()> restore = [&] {
    commands_.drop_all();
    checkpoint->restore_link(sandbox_.link());
    restore_from(*checkpoint);
  };
  co_await sandbox_.roll_back(checkpoint, restore);
}

void Checkpoints::save_to(Checkpoint& checkpoint) const {
  checkpoint.record = record_;
  commands_.save_to(checkpoint);
}

void Checkpoints::restore_from(const Checkpoint& checkpoint) {
  record_ = checkpoint.record;
  commands_.restore_from(checkpoint);
}

void Checkpoints::check_room() const {
  if (kept_.size() < kMostCheckpoints) return;
  fail(Fault::QuotaExceeded, "the session has ", kMostCheckpoints, " checkpoints; discard some");
}

void Checkpoints::keep(const SharedCheckpoint& checkpoint) {
  if (std::ranges::count(kept_, checkpoint) > 0) return;
  check_room();  // Other calls may have taken the room while this one waited.
  kept_.push_back(checkpoint);
}

SharedCheckpoint Checkpoints::find(std::optional<std::string_view> id) const {
  if (!id && kept_.empty()) fail(Fault::NotFound, "the session has no checkpoint; make one first");
  if (!id) return kept_.back();
  const auto found = std::ranges::find(kept_, *id, &Checkpoint::id);
  if (found != kept_.end()) return *found;
  fail(Fault::NotFound, "the session has no checkpoint ", quote(*id),
       "; it may have been discarded, or be another session's");
}

}  // namespace cloche
