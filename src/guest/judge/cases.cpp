#include "guest/judge/cases.h"

#include "base/error.h"
#include "guest/judge/fork_server.h"

namespace cloche::guest {

Interpreter Cases::start(const wire::Run& message, std::optional<Interpreter> prepared) {
  controller_.set_limits(limits_);  // Killing a case lifts some.
  controller_.forget_oom_kills();
  if (message.language == wire::Language::Python) return start_python(message, std::move(prepared));
  if (baseline_) {
    baseline_->restore();
  } else {
    discard(prepared);
    baseline_.emplace();
  }
  return is_compiled(message.language) ? start_compiled(message)
                                       : release_interpreter(std::nullopt, message, controller_);
}

// A case that leaves a process behind, or runs out of memory, is killed together with the server.
Interpreter Cases::start_python(const wire::Run& message, std::optional<Interpreter> prepared) {
  if (server_ && baseline_ && !is_server_lost_) {
    baseline_->restore();
    if (auto child = fork(*server_, message.mode.test)) return std::move(*child);
  }
  if (baseline_) {
    kill_code_();
    controller_.set_limits(limits_);
    baseline_->restore();
    fs::remove(source_path_);
    prepared = prepare_interpreter({wire::Language::Python}, controller_);
  }
  Interpreter server = release_interpreter(std::move(prepared), message, controller_);
  source_path_ = server.source_path;
  baseline_.reset();
  baseline_.emplace();
  auto child = fork(server, message.mode.test);
  server_.reset();
  if (!child) return server;  // Its output and its exit code tell why it has died.
  server_ = std::move(server);
  is_server_lost_ = false;
  return std::move(*child);
}

std::optional<Interpreter> Cases::fork(const Interpreter& server, std::string_view test) const {
  Interpreter child{.notes = new_notes(), .is_running = true};
  child.idle_cpu_us = controller_.all().cpu_us();
  auto process = request_fork(server.to_runner.get(), test);
  if (!process) return std::nullopt;
  child.process = std::move(*process);
  child.fork_server = Fd(check(fcntl(server.to_runner.get(), F_DUPFD_CLOEXEC, 0), "copy a socket"));
  return child;
}

Interpreter Cases::start_compiled(const wire::Run& message) const {
  auto argv = compiled_command(message.language, limits_.memory_mb);
  argv.insert(argv.end(), message.args.begin(), message.args.end());
  Interpreter program{.language = message.language, .notes = new_notes(), .is_running = true};
  program.idle_cpu_us = controller_.all().cpu_us();
  program.process = spawn([&] { return execute(argv, message.env); },
                          {controller_.confinement(controller_.all())});
  return program;
}

}  // namespace cloche::guest
