// A session at one moment: its machine, and all that the host knew of it.
#pragma once

#include <set>

#include "scheduler/checkpoint_store.h"
#include "session/background_command.h"
#include "session/history.h"
#include "session/state.h"

namespace cloche {

// The host's record of a session's cells and installed packages. It is plain data.
struct Record {
  using Interpreter = std::pair<Language, std::string>;  // With its context.

  History history;
  std::set<Interpreter> interpreters;  // Those that have run a cell.
  std::set<Interpreter> lost;  // Those whose next cell must say that its variables are gone.
  std::map<wire::Registry, std::vector<std::string>> packages;
  std::map<wire::Registry, std::string> layers;  // The id of the last layer that was installed.
};

struct Checkpoint {
  std::string id;
  // Null only for a saved session that has to resume from its files.
  std::shared_ptr<const SavedMachine> machine;
  wire::Link::State link;
  Record record;
  std::map<uint64_t, BackgroundCommand::Saved> commands;

  static auto fields(auto& self) {
    return std::tie(self.id, self.link, self.record, self.commands);
  }

  // Puts a link in the saved state. Only the jobs of background commands keep running.
  void restore_link(wire::Link& target) const {
    std::vector<wire::JobId> kept;
    kept.reserve(commands.size());
    for (const auto& [number, command] : commands) kept.push_back(command.job);
    target.inherit(link, kept);
  }
};

// What a checkpoint's machine is called in a saved session, and in its owner's quota.
inline std::string machine_name(std::string_view checkpoint_id) {
  return cat("machine-", checkpoint_id);
}

}  // namespace cloche
