// A session's commands, which run beside its cells.
#pragma once

#include "io/task_group.h"
#include "session/checkpoint.h"
#include "session/session_sandbox.h"

namespace cloche {

class ProcessTable {
 public:
  // Called for each background command that ends.
  using OnEnd = std::function<void(const CommandSpec&, const Result&)>;
  using Commands = std::map<uint64_t, std::shared_ptr<BackgroundCommand>>;

  ProcessTable(SessionSandbox& sandbox, OnEnd on_end)
      : sandbox_(sandbox), on_end_(std::move(on_end)) {}

  // Follows the background commands. It ends only by cancellation.
  Task<> serve() { return background_.run(); }

  // Setting `stop` ends the command, which then has a result like any other.
  Task<Result> run(const CommandSpec& command, Streams& streams, Latch& stop);
  // Starts the command in the background. Returns the command's number.
  Task<uint64_t> start(CommandSpec command);
  // The same for a command that has only its `watch`, `cwd`, `user` and `origin`. It returns once
  // the watch is in place, so that no later change is missed.
  Task<uint64_t> watch(CommandSpec command);
  // Throws NotFound.
  [[nodiscard]] std::shared_ptr<BackgroundCommand> find(uint64_t number) const;
  // By number: those that are running, and the last that have ended.
  [[nodiscard]] const Commands& background() const { return commands_; }
  // For how long no background command has been running.
  [[nodiscard]] Duration idle_time() const {
    return background_.size() > 0 ? Duration() : Clock::now() - last_end_;
  }
  // What processes have printed since the end of the cell or command that started them.
  Task<wire::Backlog> take_background_output();

  [[nodiscard]] size_t running_in_background() const { return background_.size(); }
  void add_to(Workload& workload) const;

  void save_to(Checkpoint& checkpoint) const;
  // For a saved session. Call `load` first of all, and then `restore_from`.
  using Transcripts = std::map<uint64_t, BackgroundCommand::Transcript>;
  [[nodiscard]] Transcripts transcripts() const;
  [[nodiscard]] uint64_t last_number() const { return last_number_; }
  void load(Transcripts transcripts, uint64_t last_number);
  // Call this before the link is restored to a checkpoint. `serve` must have been cancelled.
  void drop_all();
  // Call this after the link is restored. It follows the checkpoint's running commands.
  void restore_from(const Checkpoint& checkpoint);

 private:
  Task<> run_in_foreground(const CommandSpec& command, Streams& streams, Latch& stop,
                           Result& result);
  Task<uint64_t> launch(CommandSpec command);
  void add(uint64_t number, std::shared_ptr<BackgroundCommand> command);
  Task<> follow(std::shared_ptr<BackgroundCommand> command);
  void finish(BackgroundCommand& command);
  void check_room() const;

  SessionSandbox& sandbox_;
  OnEnd on_end_;
  Commands commands_;
  uint64_t last_number_ = 0;
  Clock::time_point last_end_;
  TaskGroup background_;
};

}  // namespace cloche
