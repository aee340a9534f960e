// Keeps one detached session on the disk, so that a later server can resume it.
//
// A save has the session's files, history and settings, which any later release can read, and its
// memory, which only the same build can. Each save replaces the last at one stroke.
#pragma once

#include "session/saved/loaded.h"

namespace cloche {

class Saver : SessionSandbox::Storage {
 public:
  // What the saver works on.
  struct Subject {
    const std::string& id;
    double opened;  // Unix seconds.
    SessionSandbox& sandbox;
    Record& record;
    ProcessTable& commands;
    Checkpoints& checkpoints;
    CellQueue& cells;
  };

  // `folder` is null if the session is not detached, or its folder could not be made.
  Saver(Subject subject, SavedCatalog& catalog, std::unique_ptr<SavedFolder> folder,
        std::function<void()> on_saved);
  // Makes a new session, which has no machine, the one that was saved. It is then paused.
  void take_over(LoadedSession loaded);

  // These run during a transition, and do nothing for a session that is not detached. A failure
  // leaves the last save as it is.

  // The session must be paused.
  Task<> save();
  // For a running session that cannot be paused. It kills the session's code.
  Task<> save_files_only();
  // Makes the last save agree with the checkpoints that are kept now.
  Task<> update_checkpoints();

  // The same for the session's settings and ports. This one makes its own transition.
  Task<> update_settings();

  // The session must have been paused and saved. It will resume from its files, with a real boot.
  void reboot_at_resume();
  void cancel_reboot() { is_rebooting_ = false; }
  // Tells other servers to wait for this one to let go of the session.
  void announce_stop() const;
  // Lets go of the folder once the session has ended. The save stays, unless `is_removed`.
  Task<> release(bool is_removed);

  // True if the save on the disk is the session as it is.
  [[nodiscard]] bool is_current() const { return is_current_; }
  // True if an earlier server saved the session, and it has not run since.
  [[nodiscard]] bool is_loaded() const { return is_loaded_; }

 private:
  Task<std::optional<SessionSandbox::Replacement>> replace_lost_memory() override;
  Task<> note_resume() override;
  Task<bool> can_restore_memory();
  void note_lost_memory(std::string_view cause);

  Task<> explain_failure(Task<> saving);
  Task<> save_paused();
  Task<> save_running();
  Task<> save_settings();
  [[nodiscard]] SavedRecord describe() const;
  Task<> add_files(SavedRecord& saved, Fd file);
  Task<> add_memory(SavedRecord& saved);
  Task<> commit(SavedRecord saved);

  Subject session_;
  SavedCatalog& catalog_;
  std::unique_ptr<SavedFolder> folder_;
  std::function<void()> on_saved_;
  std::optional<SavedRecord> last_;
  bool is_current_ = false, is_loaded_ = false, is_rebooting_ = false;
  bool has_memory_ = true;  // As far as is known.
};

}  // namespace cloche
