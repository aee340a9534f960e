#include "session/process_table.h"

#include <csignal>

#include "base/scope_exit.h"
#include "sandbox/transfer.h"

namespace cloche {
namespace {

constexpr size_t kMostCommands = 64;  // Running at once. As many ended ones are remembered.
constexpr Duration kBacklogTimeout = 1min;

Task<std::optional<wire::Backlog>> collect_backlog(wire::Link& link) {
  wire::Job job(link, wire::Collect());
  co_return co_await job.expect_within<wire::Backlog>(kBacklogTimeout);
}

}  // namespace

Task<Result> ProcessTable::run(const CommandSpec& command, Streams& streams, Latch& stop) {
  Result result = sandbox_.result_for(command.exec);
  co_await sandbox_.use(run_in_foreground(command, streams, stop, result));
  co_return result;
}

Task<> ProcessTable::run_in_foreground(const CommandSpec& command, Streams& streams, Latch& stop,
                                       Result& result) {
  const auto arrival = Clock::now();
  check_room();
  const SessionSandbox::Foreground foreground(sandbox_, stop);
  SessionSandbox::Turn turn;
  co_await either(assign(turn, sandbox_.take_turn(command.exec, true)), stop.wait());
  result.timing.total = result.timing.queue = Clock::now() - arrival;
  if (stop.is_set()) co_return result.cancel();

  wire::Job job(sandbox_.link(), message_for(command));
  Latch started;
  co_await sandbox_.supervise(job, command.exec, streams, stop, started, result);
  sandbox_.note_denials(result);
  sandbox_.move_notices_to(result);
  result.timing.total = Clock::now() - arrival;
}

void ProcessTable::check_room() const {
  if (background_.size() + sandbox_.foreground_jobs() < kMostCommands) return;
  throw Error(Fault::Busy, cat("the session has ", kMostCommands, " commands running; end some"),
              1);
}

Task<uint64_t> ProcessTable::start(CommandSpec command) {
  uint64_t number = 0;
  co_await sandbox_.use(assign(number, launch(std::move(command))));
  co_return number;
}

Task<uint64_t> ProcessTable::watch(CommandSpec command) {
  constexpr Duration kLongestStart = 10min;
  command.background = true;
  command.exec.args = {"watch", to_utf8(command.cwd)};
  command.exec.timeout = static_cast<double>(kHighestCeilings.max_lifetime);
  const uint64_t number = co_await start(std::move(command));
  const auto started = find(number);
  BackgroundCommand::Slice first;
  co_await sandbox_.use(assign(first, started->read_since({}, kLongestStart)));
  if (first.streams[0].size > 0) co_return number;
  if (first.streams[1].size == 0) started->kill(SIGKILL);
  co_await sandbox_.use(started->until_ended());
  fail_transfer(started->result()->err.bytes(), started->result()->exit_code);
}

Task<uint64_t> ProcessTable::launch(CommandSpec command) {
  check_room();
  if (commands_.size() - background_.size() >= kMostCommands) {
    const auto oldest = std::ranges::find_if(
        commands_, [](const auto& entry) { return entry.second->result() != nullptr; });
    if (oldest != commands_.end()) commands_.erase(oldest);
  }
  add(last_number_ + 1, std::make_shared<BackgroundCommand>(sandbox_.link(), std::move(command)));
  co_return last_number_;
}

void ProcessTable::add(uint64_t number, std::shared_ptr<BackgroundCommand> command) {
  background_.start(follow(command));
  commands_[number] = std::move(command);
  last_number_ = std::max(last_number_, number);
}

Task<> ProcessTable::follow(std::shared_ptr<BackgroundCommand> command) {
  const auto arrival = Clock::now();
  const ExecSpec& exec = command->command().exec;
  Result& result = command->begin(sandbox_.result_for(exec));
  const ScopeExit leave([&] {
    result.timing.total = Clock::now() - arrival;
    finish(*command);
  });
  Latch never;
  Latch started;
  co_await sandbox_.supervise(command->job(), exec, *command, never, started, result,
                              command->is_restored());
  sandbox_.note_denials(result);
}

void ProcessTable::finish(BackgroundCommand& command) {
  last_end_ = Clock::now();
  command.finish();
  on_end_(command.command(), *command.result());
}

std::shared_ptr<BackgroundCommand> ProcessTable::find(uint64_t number) const {
  const auto found = commands_.find(number);
  if (found != commands_.end()) return found->second;
  fail(Fault::NotFound, "the session has no command ", number,
       "; of those that have ended, it keeps the last ", kMostCommands);
}

Task<wire::Backlog> ProcessTable::take_background_output() {
  std::optional<wire::Backlog> backlog;
  co_await sandbox_.use(assign(backlog, collect_backlog(sandbox_.link())));
  if (!backlog) fail(Fault::GuestFailure, "the sandbox did not answer; close the session");
  co_return std::move(*backlog);
}

void ProcessTable::add_to(Workload& workload) const {
  for (const auto& [number, command] : commands_) workload.buffered_bytes += command->bytes_held();
  workload.has_commands = background_.size() > 0;
}

void ProcessTable::save_to(Checkpoint& checkpoint) const {
  for (const auto& [number, command] : commands_) {
    if (auto running = command->save()) checkpoint.commands.emplace(number, std::move(*running));
  }
}

ProcessTable::Transcripts ProcessTable::transcripts() const {
  Transcripts all;
  for (const auto& [number, command] : commands_) all[number] = command->transcript();
  return all;
}

void ProcessTable::load(Transcripts transcripts, uint64_t last_number) {
  for (auto& [number, transcript] : transcripts)
    commands_[number] = std::make_shared<BackgroundCommand>(std::move(transcript));
  last_number_ = last_number;
}

void ProcessTable::drop_all() {
  for (const auto& [number, command] : commands_) {
    if (command->result() == nullptr) {  // `follow` had not begun.
      command->begin(sandbox_.result_for(command->command().exec));
      finish(*command);
    }
    command->release_job();
  }
}

void ProcessTable::restore_from(const Checkpoint& checkpoint) {
  for (const auto& [number, saved] : checkpoint.commands) {
    const auto command = std::make_shared<BackgroundCommand>(sandbox_.link(), saved);
    if (commands_.contains(number)) command->replace(*commands_[number]);
    add(number, command);
  }
}

}  // namespace cloche
