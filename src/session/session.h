// A sandbox that stays between calls. This class only joins its parts, and bounds its life.
#pragma once

#include "session/info.h"
#include "session/pauser.h"
#include "session/session_network.h"

namespace cloche {

class Session;

// What a server does about events that no call is waiting for.
struct SessionListener {
  std::function<void(const Session&, const CommandSpec&, const Result&)> on_command_end;
  // `event` is "saved", "loaded" or "ended", and only the last has a `cause`.
  std::function<void(std::string_view event, const SessionInfo&, std::string_view cause)> on_event;
};

class Session {
 public:
  // What a new session is made from.
  struct Opening {
    SessionSpec spec;
    Dispatcher::Lease lease;
    Result base_result;  // The fields that all results share.
    std::string id = new_id();
    Duration age{};
    std::unique_ptr<SavedFolder> folder;
  };

  Session(Dispatcher& dispatcher, SavedCatalog& catalog, const SessionListener& listener,
          Tenant owner, Opening opening);
  Session(const Session&) = delete;

  // Returns once the session has ended, and its machine is gone.
  Task<> live();
  // As SessionState::end. A detached session can still be resumed from its last save.
  void end(std::string cause) { sandbox_.state().end(std::move(cause)); }
  // Ends the session for good.
  void close(std::string cause);
  Task<> until_gone() { return gone_.wait(); }
  // Ends the session in so many seconds. If it `then_pauses`, it is paused instead. Either way it
  // ends by the age of `most_seconds`.
  Task<> set_lifetime(double seconds, bool then_pauses, int64_t most_seconds);
  Task<> annotate(std::string annotation);
  // For settings that were reloaded.
  void reconfigure(const Quota& quota, const Ceilings& ceilings);

  // These two wait for the cells that came first. A checkpoint that `is_kept` stays until it is
  // discarded.
  Task<SharedCheckpoint> checkpoint(bool is_kept);
  Task<> roll_back(SharedCheckpoint checkpoint);
  Task<> discard(SharedCheckpoint checkpoint);
  // Ends every process, and boots a new machine with the same files. It must be detached.
  Task<> reboot();
  // The files that the code has changed, as guest/files/saved_files.h has them. The code runs on.
  Task<Fd> changed_files();

  SessionSandbox& sandbox() { return sandbox_; }
  [[nodiscard]] const SessionSandbox& sandbox() const { return sandbox_; }
  CellQueue& cells() { return cells_; }
  ProcessTable& commands() { return commands_; }
  Checkpoints& checkpoints() { return checkpoints_; }
  Pauser& pauser() { return pauser_; }
  SessionNetwork& network() { return network_; }
  Saver& saver() { return saver_; }
  // Held by a front end while it resumes the session, and gives it a new lifetime.
  Mutex& resuming() { return resuming_; }

  [[nodiscard]] const SessionState& state() const { return sandbox_.state(); }
  [[nodiscard]] const std::string& id() const { return id_; }
  [[nodiscard]] const Tenant& owner() const { return owner_; }
  [[nodiscard]] const SessionSpec& spec() const { return spec_; }
  [[nodiscard]] const History& history() const { return record_.history; }
  [[nodiscard]] SessionInfo info() const;
  [[nodiscard]] Duration age() const { return Clock::now() - opened_; }

 private:
  // False if the lifetime was changed first.
  Task<bool> until_age(double seconds);
  Task<> expire_with_age();
  Task<> pause_with_age();
  Task<> act_when_idle();
  Task<> make_checkpoint(bool is_kept, SharedCheckpoint& made);
  Task<> update_save();
  // True if it has ended only here, and goes on from the same point with its next server.
  [[nodiscard]] bool is_handed_over() const { return saver_.is_current() && !is_closed_; }

  Dispatcher& dispatcher_;
  const SessionListener& listener_;
  std::string id_;
  Tenant owner_;
  SessionSpec spec_;
  Clock::time_point opened_;
  bool is_closed_ = false;
  Latch gone_;
  uint64_t lifetime_changes_ = 0;
  Condition lifetime_changed_;
  Mutex resuming_;

  Record record_;
  SessionSandbox sandbox_;
  ProcessTable commands_;
  Checkpoints checkpoints_{sandbox_, record_, commands_};
  CellQueue cells_{sandbox_, record_, checkpoints_};
  Saver saver_;
  Pauser pauser_{sandbox_, cells_, commands_, checkpoints_, saver_};
  SessionNetwork network_{spec_.sandbox.network, sandbox_, saver_};
};

}  // namespace cloche
