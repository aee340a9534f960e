// Decides when a session may be paused: on its caller's request, when it is idle, when the server
// needs room, or when the server stops. A detached session is then saved too.
// SessionSandbox::pause does the work, and SessionSandbox::wake undoes it at the next call.
#pragma once

#include "session/saved/saver.h"

namespace cloche {

class Pauser {
 public:
  Pauser(SessionSandbox& sandbox, CellQueue& cells, const ProcessTable& commands,
         const Checkpoints& checkpoints, Saver& saver)
      : sandbox_(sandbox),
        cells_(cells),
        commands_(commands),
        checkpoints_(checkpoints),
        saver_(saver) {}

  // A pause that the caller asked for. It waits for the cells that are already queued.
  Task<> pause();
  // The same, but a failure is only reported.
  Task<> pause_as_idle();
  // For the server, when it is short of memory or disk. Unless `is_urgent`, a session that has a
  // process or a connection is left alone. False if the session was not paused.
  Task<bool> pause_for_room(bool is_urgent);
  // Saves as much of the session as it can, and ends it. It waits for a cell, but for no other
  // call.
  Task<> save_and_end();
  // False if `pause_for_room` is sure to fail.
  [[nodiscard]] bool may_pause_for_room(bool is_urgent) const;
  // A caller's pause stops the session's idle timer. A pause by the server does not.
  [[nodiscard]] bool is_paused_by_caller() const { return sandbox_.is_paused() && !is_for_room_; }

 private:
  Task<> pause_when_unused();
  Task<> save_and_pause(SessionState::Transition& transition);
  void report(const std::exception& failure) const;
  Task<> attempt(Task<> step);
  Task<bool> has_processes();

  SessionSandbox& sandbox_;
  CellQueue& cells_;
  const ProcessTable& commands_;
  const Checkpoints& checkpoints_;
  Saver& saver_;
  bool is_for_room_ = false;
  Clock::time_point last_found_busy_, last_failure_;
};

}  // namespace cloche
