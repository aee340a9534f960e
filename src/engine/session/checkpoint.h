// A session at one moment: its VM, and all that the host knew of it.
#pragma once

#include <set>

#include "engine/session/background_command.h"
#include "engine/session/history.h"
#include "engine/vault.h"

namespace cloche {

// What a session's cells and installations have left on the host.
struct Record {
  History history;
  std::set<Language> languages;  // Those that have run a cell.
  std::map<wire::Registry, std::vector<std::string>> packages;
};

struct Checkpoint {
  std::string id;
  std::shared_ptr<const SavedVm> vm;
  wire::Link::State link;
  Record record;
  std::map<uint64_t, BackgroundCommand::Saved> commands;

  // Puts a link in the saved state. Of its jobs, only the background commands go on.
  void hand_to(wire::Link& heir) const {
    std::vector<wire::JobId> kept;
    kept.reserve(commands.size());
    for (const auto& [number, command] : commands) kept.push_back(command.job);
    heir.inherit(link, kept);
  }
};

using SharedCheckpoint = std::shared_ptr<const Checkpoint>;

}  // namespace cloche
