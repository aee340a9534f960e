#include "guest/session/command.h"

#include <unistd.h>

#include <csignal>

#include "guest/files/folder_watch.h"
#include "guest/files/transfer.h"
#include "guest/platform/platform.h"

namespace cloche::guest {

Command::Command(wire::Mux& mux, const wire::Spawn& message, Session& session)
    : Step(mux, message, session), group_(session.new_group(message.job)) {
  auto env = session.env();
  if (message.terminal) env.emplace(env.begin(), "TERM=xterm-256color");
  env.insert(env.end(), message.env.begin(), message.env.end());
  const auto body = [&] {
    if (message.watch != wire::Watch::None)
      return exit_with_errno(
          [&] { watch_folder(message.cwd, message.watch == wire::Watch::Tree); });
    enter_folder(message.cwd);
    return execute(message.argv, env, Search::GivenPath);
  };
  const SpawnOptions options{session.controller().confinement(*group_), message.user};
  start_clock(*group_);
  if (!message.terminal) {
    adopt(spawn(body, options));
    return;
  }
  try {
    terminal_.emplace(message.terminal);
  } catch (const Error& error) {  // The code may have taken every terminal.
    adopt(spawn([&]() -> int { throw error; }));
    return;
  }
  adopt(terminal_->spawn(body, options));
  output(wire::Stdio::Out).expect_hidden(Terminal::kMostBuffered);
}

void Command::resize(wire::TerminalSize size) {
  if (!terminal_) return;
  terminal_->resize(size);
  if (platform().signals_resize()) return;
  for (const pid_t member : group_->members()) kill(member, SIGWINCH);
}

void Command::advance(Poller& poller) {
  enforce_limits(poller);
  Job::advance(poller);
  if (terminal_) return;  // It closes with this job, which hangs up on whatever still uses it.
  if (output(wire::Stdio::Out).is_finished()) {
    session().background().adopt(std::move(process().out), wire::Stdio::Out);
  }
  if (output(wire::Stdio::Err).is_finished()) {
    session().background().adopt(std::move(process().err), wire::Stdio::Err);
  }
}

void Command::ended(const WaitResult& result) {
  Job::ended(result);
  wire::Exited exited = to_exited(result);
  exited.memory_peak_kb = result.usage.ru_maxrss;
  complete(exited);
}

// A process that has only just been forked is not yet in its group, and leads no process group.
void Command::halt() {
  kill(pid(), SIGKILL);
  // Most of the group dies at once, and cannot slow the search for the rest.
  kill(-pid(), SIGKILL);
  group_->kill();
}

void Command::stop(int signal) {
  if (signal == 0) return Step::stop(signal);
  if (is_complete()) return;
  if (signal == SIGKILL) return begin_halt();
  if (kill(-pid(), signal) < 0) kill(pid(), signal);
}

}  // namespace cloche::guest
