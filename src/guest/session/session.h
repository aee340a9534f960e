// What a guest keeps between a session's jobs.
#pragma once

#include <memory>

#include "guest/session/session_interpreter.h"
#include "guest/session/watcher.h"

namespace cloche::guest {

class Session {
 public:
  // Blocks until the first interpreter is ready, since its source file stays in the home until
  // then.
  Session(const wire::Open& message, std::vector<std::string> network_variables,
          std::optional<Interpreter> prepared, const ResourceController& controller);

  void advance(Poller& poller);
  // Must be called for every process that is reaped.
  void ended(const WaitResult& result);
  // Each interpreter is notified of these changes with its next cell.
  void expect_packages();
  void expect_clones();

  // Null if there is no such live interpreter.
  [[nodiscard]] std::shared_ptr<SessionInterpreter> find(const InterpreterName& name) const;
  // Starts an interpreter if necessary. Sets `loss` if the previous one died between cells.
  std::shared_ptr<SessionInterpreter> obtain(const wire::Cell& cell, wire::Loss& loss);
  // Drops an interpreter whose exit has been reported.
  void forget(const SessionInterpreter& interpreter);
  void reset(const wire::Reset& message);

  // True if any process is running besides the interpreters themselves.
  [[nodiscard]] bool has_other_processes() const;

  // The group is removed once it is empty and nobody else holds it.
  std::shared_ptr<Group> new_group(wire::JobId job);
  // Kills the processes that a command started, even after the command has ended.
  void kill_group(wire::JobId job) const;
  // A process that waits for a throttled disk handles no signal, so the disk is unthrottled while
  // any step is being halted.
  void count_halting(int change);

  [[nodiscard]] const ResourceController& controller() const { return controller_; }
  void set_network_variables(std::vector<std::string> variables);
  [[nodiscard]] const std::vector<std::string>& env() const { return env_; }
  [[nodiscard]] int tool_socket() const { return tool_socket_.get(); }
  BackgroundOutput& background() { return background_; }
  ChangeWatcher& watcher() { return watcher_; }

 private:
  const ResourceController& controller_;
  std::vector<std::string> own_env_;  // The caller's.
  std::vector<std::string> env_;
  BackgroundOutput background_;
  ChangeWatcher watcher_;
  Fd tool_socket_;
  std::map<InterpreterName, std::shared_ptr<SessionInterpreter>> interpreters_;
  std::set<InterpreterName> ended_;  // Their groups may still have processes.
  std::map<wire::JobId, std::shared_ptr<Group>> groups_;
  int halting_ = 0;
};

}  // namespace cloche::guest
