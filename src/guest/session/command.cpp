#include "guest/session/command.h"

#include <unistd.h>

#include <csignal>

namespace cloche::guest {

Command::Command(wire::Mux& mux, const wire::Spawn& order, Session& session)
    : Step(mux, order, session), group_(session.new_group(order.job)) {
  auto env = session.env();
  env.insert(env.end(), order.env.begin(), order.env.end());
  const auto body = [&] {
    if (chdir(order.cwd.c_str()) == 0) return execute(order.argv, env, Search::GivenPath);
    const std::string cause = describe_errno(errno);
    write_all(STDERR_FILENO, cat("cloche: cannot enter ", order.cwd, ": ", cause, '\n'),
              "an error");
    return 126;
  };
  start_clock(*group_);
  adopt(spawn(body, [&] {
    group_->enter(0);
    session.cage().restrict(0);
  }));
}

void Command::advance(Poller& poller) {
  keep_time(poller);
  Job::advance(poller);
  if (outlet(wire::Stdio::Out).is_finished()) {
    session().background().adopt(std::move(process().out), wire::Stdio::Out);
  }
  if (outlet(wire::Stdio::Err).is_finished()) {
    session().background().adopt(std::move(process().err), wire::Stdio::Err);
  }
}

void Command::ended(const Death& death) {
  Job::ended(death);
  wire::Exited exited = exit_of(death);
  exited.memory_peak_kb = death.usage.ru_maxrss;
  conclude(exited);
}

// A process that has only just been forked is not yet in its group, and leads no process group.
void Command::halt() {
  kill(pid(), SIGKILL);
  group_->kill();
}

void Command::stop(int signal) {
  if (signal == 0) return Step::stop(signal);
  if (is_concluded()) return;
  if (signal == SIGKILL) return hasten_end();
  if (kill(-pid(), signal) < 0) kill(pid(), signal);
}

}  // namespace cloche::guest
