// A sandbox that stays.
//
// `live` keeps the link going, and every other task merely uses the link. So a caller that is
// cancelled ends only its own job, and a guest that fails ends the session for all.
#pragma once

#include "base/breaker.h"
#include "engine/dispatcher.h"
#include "engine/session/checkpoint.h"
#include "engine/session/tool_calls.h"

namespace cloche {

class Session {
 public:
  // Is told of each background command that ends.
  using OnEnd = std::function<void(const Session&, const CommandRequest&, const Result&)>;

  // `blank` has what all of its results share. A fork has an `origin`, which its sandbox has taken.
  Session(Tenant owner, SessionRequest request, Dispatcher& dispatcher, Dispatcher::Loan loan,
          Result blank, OnEnd on_end, const Checkpoint* origin = nullptr);

  // Returns once the session has ended, and its machine is gone.
  Task<> live();
  // `cause` follows "the session has ended: ". The first one wins.
  void end(std::string cause);
  Task<> until_gone() { return gone_.wait(); }
  [[nodiscard]] const std::string& ending() const { return ending_; }

  // Runs work on the link, beside the cells. It throws RolledBack if a rollback cuts it short. It
  // and the tasks below throw SessionEnded, wake a paused session, and keep it from being idle.
  Task<> use(Task<> work);
  [[nodiscard]] wire::Link& link() const { return loan_.sandbox->link(); }

  [[nodiscard]] uint64_t room_for_uploads() const { return loan_.sandbox->room_for_uploads(); }

  // Cells take turns. Setting `stop` interrupts one, and it then has a result like any other.
  Task<Result> run_cell(const Submission& cell, Streams& streams, Latch& stop);
  Task<Result> run_command(const CommandRequest& command, Streams& streams, Latch& stop);
  // Stops the cell and the commands that callers are waiting for. False if there is none.
  bool interrupt();
  // With no language, all of them.
  Task<> reset(std::optional<Language> language);
  // Adds the request's packages to those that the session has, in turn with the cells.
  Task<> install(Request request, const Ceilings& ceilings, Progress progress);
  // As they were named.
  [[nodiscard]] std::vector<std::string> packages() const;
  Task<std::string> summary(size_t max_chars);
  Task<wire::Backlog> take_background_output();

  Task<uint64_t> start_command(CommandRequest command);
  // Throws NotFound.
  [[nodiscard]] std::shared_ptr<BackgroundCommand> command(uint64_t number) const;

  // undo.cpp. These three take turns with the cells.

  // One that `is_listed` stays until it is discarded.
  Task<SharedCheckpoint> checkpoint(bool is_listed);
  Task<> roll_back(SharedCheckpoint checkpoint);
  Task<> pause();
  // For the server, when it is short of memory or disk. Unless `is_urgent`, a session that has a
  // process or a connection is left alone. False if it was not paused.
  Task<bool> pause_for_room(bool is_urgent);
  // The oldest first.
  [[nodiscard]] const std::vector<SharedCheckpoint>& checkpoints() const { return checkpoints_; }
  // With no id, the latest. Throws NotFound.
  [[nodiscard]] SharedCheckpoint find_checkpoint(std::optional<std::string_view> id) const;
  void discard(const SharedCheckpoint& checkpoint) { std::erase(checkpoints_, checkpoint); }
  [[nodiscard]] bool is_paused() const { return paused_ != nullptr; }

  // False if `pause_for_room` is sure to fail.
  [[nodiscard]] bool may_pause_for_room(bool is_urgent) const;
  // Outside of any turn, and so beyond what it was admitted for.
  [[nodiscard]] bool is_growing() const {
    return !is_paused() && moves_.empty() && active_turn() == nullptr && watch_.is_growing();
  }
  // Between its turns.
  [[nodiscard]] Resources held() const { return loan_.ticket ? loan_.ticket->held() : Resources(); }

  ToolCalls& tool_calls() { return tool_calls_; }
  [[nodiscard]] const std::string& id() const { return id_; }
  [[nodiscard]] const Tenant& owner() const { return owner_; }
  [[nodiscard]] const SessionRequest& request() const { return request_; }
  [[nodiscard]] const History& history() const { return record_.history; }
  [[nodiscard]] const Result& blank() const { return blank_; }
  [[nodiscard]] bool is_busy() const { return !stops_.empty(); }
  [[nodiscard]] Clock::time_point born() const { return born_; }
  [[nodiscard]] Duration age() const { return Clock::now() - born_; }
  [[nodiscard]] Duration idle_time() const { return users_ > 0 ? 0s : Clock::now() - last_use_; }

 private:
  using Line = std::list<const void*>;
  // A place in a line, which the destructor gives up.
  class Place {
   public:
    Place(Line& line, Condition& changed) : line_(line), changed_(changed) { line.push_back(this); }
    Place(const Place&) = delete;
    ~Place() {
      line_.remove(this);
      changed_.notify();
    }

    [[nodiscard]] Task<> until_first() const {
      return changed_.until([this] { return line_.front() == this; });
    }

   private:
    Line& line_;
    Condition& changed_;
  };
  using Turn = std::shared_ptr<std::shared_ptr<Admission::Ticket>>;

  [[nodiscard]] Admission::Ticket* active_turn() const { return ticket_.lock().get(); }
  [[nodiscard]] Workload workload() const;
  Task<> do_chores();
  Task<> keep_time();
  Task<> hold(Task<> work);
  Task<> in_turn(Task<> work);
  Task<> when_first(Task<> work);
  Task<> beside_cells(Task<> work);
  // Code may grow to the session's whole size, so its turn needs that memory too.
  Task<> take_turn(const Request& request, Turn& turn, bool runs_code = true);
  Task<> oversee(wire::Job& job, const Request& request, Streams& streams, Latch& stop,
                 Latch& started, Result& result, bool is_restored = false) const;
  [[nodiscard]] Result result_for(const Request& request) const;

  // cells.cpp
  Task<> cell_step(const Submission& cell, Streams& streams, Latch& stop, Result& result);
  Task<> prepare_cell(const Request& request, Turn& turn, SharedCheckpoint& before);
  Task<> relay_calls(const Request& request, Streams& streams, Latch& stop, Latch& started,
                     Turn& turn);
  Task<> reset_step(std::optional<Language> language);
  Task<> install_step(Request& request, const Ceilings& ceilings, const Progress& progress);
  Task<> describe(VariablesByLanguage& variables);

  // commands.cpp
  Task<> command_step(const CommandRequest& command, Streams& streams, Latch& stop, Result& result);
  Task<> start_step(CommandRequest& command, uint64_t& number);
  void enlist(uint64_t number, std::shared_ptr<BackgroundCommand> command);
  Task<> background_step(std::shared_ptr<BackgroundCommand> command);
  void finish(BackgroundCommand& command, const Result& result) const;
  void drop_commands();
  void check_room_for_command() const;

  // undo.cpp
  Task<> move(Task<> change);
  Task<> wake();
  Task<> checkpoint_step(SharedCheckpoint& checkpoint);
  Task<> roll_back_step(SharedCheckpoint checkpoint);
  Task<> pause_step();
  [[nodiscard]] Task<bool> has_processes() const;
  Task<> make_room_to_save();
  Task<> save(SharedCheckpoint& checkpoint, bool then_pause);
  Task<> restore(SharedCheckpoint checkpoint, bool goes_back);
  Task<> switch_to(std::unique_ptr<backend::Machine> machine, SharedCheckpoint checkpoint,
                   bool goes_back);
  Task<> undo_if_failed(SharedCheckpoint before, Result& result);
  void take_up(const Checkpoint& checkpoint);

  std::string id_;
  Tenant owner_;
  SessionRequest request_;
  Dispatcher& dispatcher_;
  Dispatcher::Loan loan_;
  std::unique_ptr<Admission::Ticket> buffers_ = dispatcher_.admission().take(owner_, {});
  Result blank_;
  OnEnd on_end_;

  Clock::time_point born_ = Clock::now(), last_use_ = born_;
  size_t users_ = 0, users_beside_ = 0;
  std::string ending_;
  Latch ended_, gone_;
  Latch halted_;  // The link is no longer driven.

  Record record_;
  Line line_;  // For the interpreters.
  std::list<Latch*> stops_;
  Turn::weak_type turn_;
  std::weak_ptr<Admission::Ticket> ticket_;  // Of the latest turn, while any step shares it.
  Condition changed_;

  std::vector<SharedCheckpoint> checkpoints_;
  SharedCheckpoint paused_;
  bool is_paused_for_room_ = false;  // By the server, so its idle time goes on.
  bool was_held_up_ = false;         // By such a pause, though it had work in the background.
  // When it was last found at work, and when it last could not be saved.
  Clock::time_point found_at_work_, failed_to_pause_;
  Line moves_;  // For saving the machine, or replacing it.
  Breaker jobs_, connections_;

  ToolCalls tool_calls_;
  std::map<uint64_t, std::shared_ptr<BackgroundCommand>> commands_;
  uint64_t last_command_ = 0;
  TaskGroup background_;
  Monitor::Watch watch_{dispatcher_.monitor(), [this] { return workload(); }};
};

// Nobody can guess one.
std::string new_id();

// The error for a session that ended for `cause`.
Error ended_error(std::string_view cause);

}  // namespace cloche
