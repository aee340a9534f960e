#include "guest/session/session.h"

#include <csignal>

#include "guest/platform/platform.h"
#include "guest/session/tool_call.h"

namespace cloche::guest {

Session::Session(const wire::Open& message, std::vector<std::string> network_variables,
                 std::optional<Interpreter> prepared, const ResourceController& controller)
    : controller_(controller), own_env_(message.env) {
  set_network_variables(std::move(network_variables));
  platform().allow_many_descriptors();
  const fs::path folder = kSessionFolder;
  fs::create_directory(folder);
  write_file(folder / "tools", message.tools);
  tool_socket_ = listen_for_calls(folder / "calls");

  discard_unless_reusable(prepared, SessionInterpreter::message_for(message.language, env_));
  const InterpreterName name{message.language};
  auto& first = interpreters_[name];
  first = std::make_shared<SessionInterpreter>(name, env_, "", std::move(prepared), controller_,
                                               background_);
  first->wait_until_ready();
}

// The caller's own variables win.
void Session::set_network_variables(std::vector<std::string> variables) {
  std::erase_if(variables, [this](const std::string& entry) {
    const std::string_view start(entry.data(), entry.find('=') + 1);
    return std::ranges::any_of(own_env_, [&](const auto& own) { return own.starts_with(start); });
  });
  for (const auto& [name, interpreter] : interpreters_) {
    for (const std::string& entry : variables) {
      if (std::ranges::count(env_, entry) == 0) interpreter->late_env.insert(entry);
    }
  }
  env_ = std::move(variables);
  env_.insert(env_.end(), own_env_.begin(), own_env_.end());
}

void Session::advance(Poller& poller) {
  for (const auto& [name, interpreter] : interpreters_) {
    if (!interpreter->is_busy) interpreter->advance_idle(poller);
  }
  background_.advance(poller);
  watcher_.advance(poller);
}

void Session::ended(const WaitResult& result) {
  for (const auto& [name, interpreter] : interpreters_) {
    if (interpreter->pid() == result.pid && !interpreter->wait_result()) interpreter->ended(result);
  }
}

void Session::expect_packages() {
  for (const auto& [name, interpreter] : interpreters_) interpreter->has_new_packages = true;
}

void Session::expect_clones() {
  for (const auto& [name, interpreter] : interpreters_) interpreter->has_clones = true;
}

std::shared_ptr<SessionInterpreter> Session::find(const InterpreterName& name) const {
  const auto found = interpreters_.find(name);
  return found == interpreters_.end() || found->second->wait_result() ? nullptr : found->second;
}

std::shared_ptr<SessionInterpreter> Session::obtain(const wire::Cell& cell, wire::Loss& loss) {
  const InterpreterName name{cell.language, cell.context};
  if (auto alive = find(name)) return alive;
  auto& interpreter = interpreters_[name];
  if (interpreter && interpreter->is_ready()) loss = wire::Loss::BeforeCell;
  interpreter = std::make_shared<SessionInterpreter>(name, env_, cell.start_folder, std::nullopt,
                                                     controller_, background_);
  return interpreter;
}

void Session::forget(const SessionInterpreter& interpreter) {
  for (auto& [name, each] : interpreters_) {
    if (each.get() == &interpreter) ended_.insert(name);
  }
  std::erase_if(interpreters_,
                [&](const auto& entry) { return entry.second.get() == &interpreter; });
}

// The group outlives its interpreters, so it also holds the processes that earlier ones left.
void Session::reset(const wire::Reset& message) {
  auto names = ended_;
  for (const auto& [name, interpreter] : interpreters_) names.insert(name);
  for (const InterpreterName& name : names) {
    if (name.language != message.language || name.context != message.context.value_or(name.context))
      continue;
    if (const auto interpreter = find(name)) kill(interpreter->pid(), SIGKILL);
    SessionInterpreter::group_for(name, controller_)->kill();
    interpreters_.erase(name);
    ended_.erase(name);
  }
}

bool Session::has_other_processes() const {
  for (const auto& [name, interpreter] : interpreters_) {
    auto members = interpreter->group().members();
    std::erase(members, interpreter->pid());
    if (!members.empty()) return true;
  }
  return std::ranges::any_of(groups_, [](const auto& entry) { return !entry.second->is_empty(); });
}

std::shared_ptr<Group> Session::new_group(wire::JobId job) {
  std::erase_if(groups_, [](const auto& entry) {
    const bool is_unused = entry.second.use_count() == 1 && entry.second->is_empty();
    if (is_unused) entry.second->remove();
    return is_unused;
  });
  return groups_[job] = controller_.group(cat("command-", job));
}

void Session::kill_group(wire::JobId job) const {
  if (const auto found = groups_.find(job); found != groups_.end()) found->second->kill();
}

void Session::count_halting(int change) {
  halting_ += change;
  const wire::Limits& limits = controller_.limits();
  if (limits.disk_read_mb_s != 0 || limits.disk_write_mb_s != 0)
    controller_.throttle_disk(halting_ == 0);
}

}  // namespace cloche::guest
