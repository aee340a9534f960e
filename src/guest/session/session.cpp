#include "guest/session/session.h"

#include <csignal>

#include "guest/platform/platform.h"
#include "guest/session/tool_call.h"

namespace cloche::guest {

Session::Session(const wire::Open& order, std::optional<Interpreter> prepared, const Cage& cage)
    : cage_(cage), env_(order.env) {
  platform().allow_many_descriptors();
  const fs::path folder = kSessionFolder;
  fs::create_directory(folder);
  write_file(folder / "tools", order.tools);
  tool_socket_ = listen_for_calls(folder / "calls");

  discard_unless_suited(prepared, Resident::order_for(order.language, env_));
  auto& first = residents_[order.language];
  first = std::make_shared<Resident>(order.language, env_, std::move(prepared), cage_, background_);
  first->wait_until_ready();
}

void Session::advance(Poller& poller) {
  for (const auto& [language, resident] : residents_) {
    if (!resident->is_busy) resident->advance_idle(poller);
  }
  background_.advance(poller);
  watcher_.advance(poller);
}

void Session::ended(const Death& death) {
  for (const auto& [language, resident] : residents_) {
    if (resident->pid() == death.pid && !resident->death()) resident->ended(death);
  }
}

void Session::expect_packages() {
  for (const auto& [language, resident] : residents_) resident->has_new_packages = true;
}

void Session::expect_twins() {
  for (const auto& [language, resident] : residents_) resident->has_twins = true;
}

std::shared_ptr<Resident> Session::find(wire::Language language) const {
  const auto found = residents_.find(language);
  return found == residents_.end() || found->second->death() ? nullptr : found->second;
}

std::shared_ptr<Resident> Session::obtain(wire::Language language, wire::Loss& loss) {
  if (auto alive = find(language)) return alive;
  auto& resident = residents_[language];
  if (resident && resident->is_ready()) loss = wire::Loss::BeforeCell;
  resident = std::make_shared<Resident>(language, env_, std::nullopt, cage_, background_);
  return resident;
}

void Session::forget(const Resident& resident) {
  std::erase_if(residents_, [&](const auto& entry) { return entry.second.get() == &resident; });
}

// The group outlives its interpreters, and so holds what earlier ones have left too.
void Session::reset(wire::Language language) {
  if (const auto resident = find(language)) kill(resident->pid(), SIGKILL);
  Resident::group_for(language, cage_)->kill();
  residents_.erase(language);
}

bool Session::has_other_processes() const {
  for (const auto& [language, resident] : residents_) {
    auto members = resident->group().members();
    std::erase(members, resident->pid());
    if (!members.empty()) return true;
  }
  return std::ranges::any_of(groups_, [](const auto& entry) { return !entry.second->is_empty(); });
}

std::shared_ptr<Group> Session::new_group(wire::JobId job) {
  std::erase_if(groups_, [](const auto& entry) {
    const bool is_spent = entry.second.use_count() == 1 && entry.second->is_empty();
    if (is_spent) entry.second->remove();
    return is_spent;
  });
  return groups_[job] = cage_.group(cat("command-", job));
}

void Session::kill_group(wire::JobId job) const {
  if (const auto found = groups_.find(job); found != groups_.end()) found->second->kill();
}

void Session::count_halting(int change) {
  halting_ += change;
  const wire::Limits& limits = cage_.limits();
  if (limits.disk_read_mb_s != 0 || limits.disk_write_mb_s != 0) cage_.throttle_disk(halting_ == 0);
}

}  // namespace cloche::guest
