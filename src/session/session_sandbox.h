// A session's sandbox, across all the machines that pauses and rollbacks give it.
//
// `live` keeps the link to the agent going, and every other task only uses that link. So a caller
// who is cancelled ends only their own job, and a guest that fails ends the session for all.
//
// The link outlives each machine. A checkpoint holds the link's state from a moment when it was
// quiesced, so a restored machine continues the conversation, and its background commands go on.
#pragma once

#include "base/random.h"
#include "io/cancel_scope.h"
#include "session/cpu_turns.h"
#include "session/state.h"

namespace cloche {

class SessionSandbox {
 public:
  using Turn = CpuTurns::Turn;
  // Adds the host's side of the session to a checkpoint, while the guest is quiesced.
  using OnSave = std::function<void(Checkpoint&)>;

  // A machine that is about to become the session's. Its guest is quiesced.
  struct Replacement {
    std::shared_ptr<backend::Machine> machine;
    std::shared_ptr<const void> origin;
    // Null if the link goes on as it is. Otherwise it is called when no job uses the link.
    std::function<void()> on_switch;
  };

  // Where a detached session is saved.
  class Storage {
   public:
    virtual ~Storage() = default;
    // A machine that has only the session's files, if its memory cannot be used.
    virtual Task<std::optional<Replacement>> replace_lost_memory() = 0;
    // Called before a paused session runs again, and so comes to differ from its save.
    virtual Task<> note_resume() = 0;
  };

  // Lets `interrupt` stop a cell or a command, for as long as this lives.
  class Foreground {
   public:
    Foreground(SessionSandbox& sandbox, Latch& stop)
        : stops_(sandbox.stops_), entry_(stops_.insert(stops_.end(), &stop)) {}
    Foreground(const Foreground&) = delete;
    ~Foreground() { stops_.erase(entry_); }

   private:
    std::list<Latch*>& stops_;
    std::list<Latch*>::iterator entry_;
  };

  // `base_result` holds the fields that all results share, and its warnings become notices.
  // `add_commands` tells the monitor of the background commands.
  SessionSandbox(Dispatcher& dispatcher, const Tenant& owner, const SessionSpec& spec,
                 Dispatcher::Lease lease, Result base_result,
                 std::function<void(Workload&)> add_commands);

  // Returns once the session has ended and its machine is gone. `services` use the link meanwhile,
  // and are started again after each rollback.
  Task<> live(std::function<Task<>()> services);

  // Counts `work` as a use of the session, which is then not idle. Throws SessionEnded.
  Task<> hold(Task<> work);
  // Like `hold`, for work outside the cell queue. It wakes a paused session, and throws RolledBack
  // if a rollback cuts it short.
  Task<> use(Task<> work);
  // Waits for any transition, and resumes the session if it is paused.
  Task<> wake();
  // Code may grow to the session's whole size, so a turn that `runs_code` needs that memory too.
  Task<Turn> take_turn(const ExecSpec& exec, bool runs_code);
  // Follows a job to its end. Setting `stop` interrupts it.
  Task<> supervise(wire::Job& job, const ExecSpec& exec, Streams& streams, Latch& stop,
                   Latch& started, Result& result, bool is_restored = false) const;
  [[nodiscard]] Result result_for(const ExecSpec& exec) const;
  // Moves the connections that the gateway has refused so far to the result.
  void note_denials(Result& result) const;
  // Tells the guest of the gateway's policy.
  void send_network_settings() const;
  // Returns the gateway's ports, and puts them in later results.
  std::vector<net::PortMapping> note_ports();
  // A notice is a warning about the whole session, which its next result carries.
  void add_notice(Warning notice);
  void move_notices_to(Result& result);
  [[nodiscard]] const std::vector<Warning>& notices() const { return notices_; }
  // Stops the cell and the commands that callers are waiting for. False if there is none.
  bool interrupt();

  // The session must not be paused. It runs on afterwards.
  Task<SharedCheckpoint> save(OnSave on_save);
  // Saves the session, ends its machine, runs `afterwards`, and only then gives its memory back.
  // `transition` must have begun.
  Task<> pause(SessionState::Transition& transition, OnSave on_save, Task<> afterwards);
  // `on_switch` is called when the new machine is in place, and no job uses the link.
  Task<> roll_back(SharedCheckpoint checkpoint, std::function<void()> on_switch);
  // Runs a part of a transition. A half-finished transition would destroy the session, so a
  // cancellation waits for the step to end.
  Task<> run_to_completion(Task<> step);

  SessionState& state() { return state_; }
  [[nodiscard]] const SessionState& state() const { return state_; }
  [[nodiscard]] bool is_paused() const { return state_.paused_at() != nullptr; }
  // True once the link is no longer driven.
  [[nodiscard]] bool has_stopped() const { return stopped_.is_set(); }
  [[nodiscard]] size_t foreground_jobs() const { return stops_.size(); }
  [[nodiscard]] bool is_in_use() const { return users_ > 0; }
  [[nodiscard]] bool is_in_use_beside_cells() const { return users_beside_cells_ > 0; }
  Task<> until_unused_beside_cells();
  [[nodiscard]] Duration idle_time() const { return is_in_use() ? 0s : Clock::now() - last_use_; }
  [[nodiscard]] bool pauses_when_idle() const;
  // True if a connection is open, or a port is exposed.
  [[nodiscard]] bool is_reachable() const;
  // True if the session's memory grows outside any turn, and so beyond what it was admitted for.
  [[nodiscard]] bool is_growing() const;
  // The resources that the session holds between its turns.
  [[nodiscard]] Resources held() const {
    return lease_.ticket ? lease_.ticket->held() : Resources();
  }
  void update_priority() { watch_.update_priority(); }
  void set_storage(Storage& storage) { storage_ = &storage; }

  // As the host measures it. A paused session has no memory and no disk.
  struct Usage {
    Duration cpu{};
    uint64_t memory_bytes = 0, disk_bytes = 0;
  };
  [[nodiscard]] Usage usage() const;

  [[nodiscard]] wire::Link& link() const { return lease_.sandbox->link(); }
  [[nodiscard]] const Hardware& hardware() const { return *lease_.sandbox->hardware(); }
  [[nodiscard]] const SharedHardware& shared_hardware() const { return lease_.sandbox->hardware(); }
  // Throws SessionEnded.
  [[nodiscard]] net::Gateway& gateway() const;
  [[nodiscard]] const Tenant& owner() const { return owner_; }
  [[nodiscard]] Dispatcher& dispatcher() const { return dispatcher_; }
  [[nodiscard]] uint64_t room_for_uploads() const { return lease_.sandbox->room_for_uploads(); }
  [[nodiscard]] const SessionSpec& spec() const { return spec_; }
  [[nodiscard]] const Result& base_result() const { return base_result_; }
  [[nodiscard]] Engine& engine() const { return dispatcher_.engine(); }

 private:
  [[nodiscard]] Workload workload() const;
  Task<> note_stop();
  Task<> serve(const std::function<Task<>()>& services);
  Task<> beside_cells(Task<> work);
  // Leaves the guest quiesced, unless it throws.
  Task<SharedCheckpoint> quiesce_and_save(const OnSave& on_save, bool will_pause);
  // `ticket` is for a session that is paused.
  Task<> switch_to(SessionState::Transition& transition, Replacement next,
                   std::unique_ptr<Admission::Ticket> ticket);

  Dispatcher& dispatcher_;
  const Tenant& owner_;
  const SessionSpec& spec_;
  Dispatcher::Lease lease_;
  std::unique_ptr<Admission::Ticket> buffers_ = dispatcher_.admission().take(owner_, {});
  Result base_result_;
  std::function<void(Workload&)> add_commands_;

  Storage* storage_ = nullptr;
  std::vector<Warning> notices_;
  SessionState state_;
  Latch stopped_;
  CpuTurns turns_{dispatcher_, owner_, spec_.sandbox};
  size_t users_ = 0, users_beside_cells_ = 0;
  Condition user_left_;
  Clock::time_point last_use_ = Clock::now();
  std::list<Latch*> stops_;
  CancelScope jobs_, connections_;  // A rollback cancels the first, and a pause the second.
  Monitor::Watch watch_{dispatcher_.monitor(), [this] { return workload(); }};
};

}  // namespace cloche
