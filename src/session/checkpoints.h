// Makes a session's checkpoints, rolls back to them, and stores those that the caller asked for.
#pragma once

#include "session/process_table.h"

namespace cloche {

// Its tasks must be run in the cell queue, so that no cell is under way.
class Checkpoints {
 public:
  Checkpoints(SessionSandbox& sandbox, Record& record, ProcessTable& commands)
      : sandbox_(sandbox), record_(record), commands_(commands) {}

  // The caller must hold a CPU turn (see cpu_turns.h).
  Task<SharedCheckpoint> make();
  // Like `make`, but takes its own CPU turn. A paused session has a checkpoint already.
  Task<SharedCheckpoint> make_in_own_turn();
  Task<> roll_back(SharedCheckpoint checkpoint);

  // These two copy the host's state of the session into a checkpoint, and back out of it.
  void save_to(Checkpoint& checkpoint) const;
  void restore_from(const Checkpoint& checkpoint);

  // Throws QuotaExceeded if no more can be kept.
  void check_room() const;
  void keep(const SharedCheckpoint& checkpoint);
  void discard(const SharedCheckpoint& checkpoint) { std::erase(kept_, checkpoint); }
  void discard_all() { kept_.clear(); }
  // The oldest first.
  [[nodiscard]] const std::vector<SharedCheckpoint>& kept() const { return kept_; }
  // With no id, the latest. Throws NotFound.
  [[nodiscard]] SharedCheckpoint find(std::optional<std::string_view> id) const;

 private:
  SessionSandbox& sandbox_;
  Record& record_;
  ProcessTable& commands_;
  std::vector<SharedCheckpoint> kept_;
};

}  // namespace cloche
