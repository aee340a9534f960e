// A sandbox that stays.
//
// `live` keeps the link going, and every other task merely uses the link. So a caller that is
// cancelled ends only its own job, and a guest that fails ends the session for all.
#pragma once

#include <set>

#include "engine/dispatcher.h"
#include "engine/session/command.h"
#include "engine/session/history.h"
#include "engine/session/tool_calls.h"

namespace cloche {

class Session {
 public:
  // `blank` has what all of its results share.
  Session(std::string id, Tenant owner, SessionRequest request, Dispatcher& dispatcher,
          Dispatcher::Loan loan, Result blank);

  // Returns once the session has ended, and its machine is gone.
  Task<> live();
  // `cause` follows "the session has ended: ". The first one wins.
  void end(std::string cause);
  Task<> until_gone() { return gone_.wait(); }
  [[nodiscard]] const std::string& ending() const { return ending_; }

  // Runs work on the link, during which the session is not idle. It and the tasks below throw
  // SessionEnded.
  Task<> use(Task<> work);
  [[nodiscard]] wire::Link& link() const { return loan_.sandbox->link(); }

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

  using OnEnd = std::function<void(const Request&, const Result&)>;
  uint64_t start_command(CommandRequest command, OnEnd on_end);
  // Throws NotFound.
  [[nodiscard]] std::shared_ptr<BackgroundCommand> command(uint64_t number) const;

  ToolCalls& tool_calls() { return tool_calls_; }
  [[nodiscard]] const std::string& id() const { return id_; }
  [[nodiscard]] const Tenant& owner() const { return owner_; }
  [[nodiscard]] const SessionRequest& request() const { return request_; }
  [[nodiscard]] const History& history() const { return history_; }
  [[nodiscard]] const Result& blank() const { return blank_; }
  [[nodiscard]] bool is_busy() const { return !stops_.empty(); }
  [[nodiscard]] Clock::time_point born() const { return born_; }
  [[nodiscard]] Duration age() const { return Clock::now() - born_; }
  [[nodiscard]] Duration idle_time() const { return users_ > 0 ? 0s : Clock::now() - last_use_; }

 private:
  class Place;
  using Turn = std::shared_ptr<std::shared_ptr<Admission::Ticket>>;

  Task<> keep_time();
  Task<> take_turn(const Request& request, Turn& turn);
  Task<> cell_step(const Submission& cell, Streams& streams, Latch& stop, Result& result);
  Task<> command_step(const CommandRequest& command, Streams& streams, Latch& stop, Result& result);
  Task<> background_step(std::shared_ptr<BackgroundCommand> command, OnEnd on_end);
  Task<> relay_calls(const Request& request, Streams& streams, Latch& stop, Latch& started,
                     Turn& turn);
  Task<> oversee(wire::Job& job, const Request& request, Streams& streams, Latch& stop,
                 Latch& started, Result& result) const;
  Task<> install_step(Request& request, const Ceilings& ceilings, const Progress& progress);
  Task<> describe(VariablesByLanguage& variables);
  [[nodiscard]] Result result_for(const Request& request) const;
  void check_room_for_command() const;

  std::string id_;
  Tenant owner_;
  SessionRequest request_;
  Dispatcher& dispatcher_;
  Dispatcher::Loan loan_;
  Result blank_;

  Clock::time_point born_ = Clock::now(), last_use_ = born_;
  size_t users_ = 0;
  std::string ending_;
  Latch ended_, gone_;

  History history_;
  std::set<Language> languages_;  // Those that have run a cell.
  std::map<wire::Registry, std::vector<std::string>> packages_;
  std::list<const Place*> line_;
  std::list<Latch*> stops_;
  Turn::weak_type turn_;
  Condition changed_;

  ToolCalls tool_calls_;
  std::map<uint64_t, std::shared_ptr<BackgroundCommand>> commands_;
  uint64_t last_command_ = 0;
  TaskGroup background_;
};

// The error for a session that ended for `cause`.
Error ended_error(std::string_view cause);

}  // namespace cloche
