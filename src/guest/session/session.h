// What a guest keeps between a session's jobs.
#pragma once

#include <memory>

#include "guest/session/resident.h"
#include "guest/session/watcher.h"

namespace cloche::guest {

class Session {
 public:
  // Blocks until the first interpreter is ready, since its program lies in the home until then.
  Session(const wire::Open& order, std::optional<Interpreter> prepared, const Cage& cage);

  void advance(Poller& poller);
  // To be told of every process that is reaped.
  void ended(const Death& death);
  // Each interpreter hears of these with its next cell.
  void expect_packages();
  void expect_twins();

  // Null if the language has no live interpreter.
  [[nodiscard]] std::shared_ptr<Resident> find(wire::Language language) const;
  // Starts one if need be. `loss` is set if the last one died while no cell was there to see it.
  std::shared_ptr<Resident> obtain(wire::Language language, wire::Loss& loss);
  // Its death has been reported.
  void forget(const Resident& resident);
  void reset(wire::Language language);

  // Besides the interpreters themselves.
  [[nodiscard]] bool has_other_processes() const;

  // It is removed once it is empty, and nobody else holds it.
  std::shared_ptr<Group> new_group(wire::JobId job);
  // What a command has left, even after its end.
  void kill_group(wire::JobId job) const;
  // A process that waits for a throttled disk heeds no signal, so the disk is free while any step
  // is being halted.
  void count_halting(int change);

  [[nodiscard]] const Cage& cage() const { return cage_; }
  [[nodiscard]] const std::vector<std::string>& env() const { return env_; }
  [[nodiscard]] int tool_socket() const { return tool_socket_.get(); }
  Background& background() { return background_; }
  Watcher& watcher() { return watcher_; }

 private:
  const Cage& cage_;
  std::vector<std::string> env_;
  Background background_;
  Watcher watcher_;
  Fd tool_socket_;
  std::map<wire::Language, std::shared_ptr<Resident>> residents_;
  std::map<wire::JobId, std::shared_ptr<Group>> groups_;
  int halting_ = 0;
};

}  // namespace cloche::guest
