// A session's commands, which run beside its cells.
#include "base/scope_exit.h"
#include "engine/execution.h"
#include "engine/session/session.h"

namespace cloche {
namespace {

constexpr size_t kMostCommands = 64;  // That run; and so many that have ended are remembered.

}  // namespace

Task<Result> Session::run_command(const CommandRequest& command, Streams& streams, Latch& stop) {
  Result result = result_for(command.request);
  co_await use(command_step(command, streams, stop, result));
  co_return result;
}

Task<> Session::command_step(const CommandRequest& command, Streams& streams, Latch& stop,
                             Result& result) {
  const auto arrival = Clock::now();
  check_room_for_command();
  const auto entry = stops_.insert(stops_.end(), &stop);
  const ScopeExit leave([&] { stops_.erase(entry); });
  Turn turn;
  co_await either(take_turn(command.request, turn), stop.wait());
  result.timing.total = result.timing.queue = Clock::now() - arrival;
  if (stop.is_set()) co_return result.cancel();

  wire::Job job(link(), order_for(command));
  Latch started;
  co_await oversee(job, command.request, streams, stop, started, result);
  if (loan_.gateway) note_denials(*loan_.gateway, result);
  result.timing.total = Clock::now() - arrival;
}

void Session::check_room_for_command() const {
  if (background_.size() + stops_.size() < kMostCommands) return;
  throw Error(Fault::Busy, cat("the session has ", kMostCommands, " commands running; end some"),
              1);
}

Task<uint64_t> Session::start_command(CommandRequest command) {
  uint64_t number = 0;
  co_await use(start_step(command, number));
  co_return number;
}

Task<> Session::start_step(CommandRequest& command, uint64_t& number) {
  check_room_for_command();
  if (commands_.size() - background_.size() >= kMostCommands) {
    const auto oldest = std::ranges::find_if(
        commands_, [](const auto& entry) { return entry.second->result().has_value(); });
    if (oldest != commands_.end()) commands_.erase(oldest);
  }
  number = last_command_ + 1;
  co_return enlist(number, std::make_shared<BackgroundCommand>(link(), std::move(command)));
}

void Session::enlist(uint64_t number, std::shared_ptr<BackgroundCommand> command) {
  background_.start(background_step(command));
  commands_[number] = std::move(command);
  last_command_ = std::max(last_command_, number);
}

Task<> Session::background_step(std::shared_ptr<BackgroundCommand> command) {
  const auto arrival = Clock::now();
  const Request& request = command->command().request;
  Result result = result_for(request);
  command->hand_on_output(result);
  result.cancel();  // Unless it ends before the session does, or goes back.
  const ScopeExit leave([&] {
    result.timing.total = Clock::now() - arrival;
    finish(*command, result);
  });
  Latch never;
  Latch started;
  co_await oversee(command->job(), request, *command, never, started, result,
                   command->is_restored());
  if (loan_.gateway) note_denials(*loan_.gateway, result);
}

void Session::finish(BackgroundCommand& command, const Result& result) const {
  on_end_(*this, command.command(), result);
  command.finish(result);
}

// The chores must have stopped.
void Session::drop_commands() {
  for (const auto& [number, command] : commands_) {
    if (!command->result()) {  // Its step had not begun.
      Result result = result_for(command->command().request);
      result.cancel();
      finish(*command, result);
    }
    command->leave_link();
  }
}

std::shared_ptr<BackgroundCommand> Session::command(uint64_t number) const {
  const auto found = commands_.find(number);
  if (found != commands_.end()) return found->second;
  fail(Fault::NotFound, "the session has no command ", number,
       "; of those that have ended, it keeps the last ", kMostCommands);
}

}  // namespace cloche
