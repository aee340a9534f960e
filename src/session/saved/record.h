// The part of a saved session that every later release must read: its settings and its history, and
// the names of its other parts. docs/architecture.md describes the format.
#pragma once

#include "session/checkpoint.h"

namespace cloche {

struct SavedRecord {
  std::string id, owner;
  std::string save_id;           // Differs for each save.
  double opened = 0, saved = 0;  // Unix seconds.
  SessionSpec spec;
  bool pauses_when_idle = false;
  Record record;
  uint64_t last_command = 0;
  Result base_result;  // With only `start`, `isolation`, `exposed_ports`, and notices as warnings.

  // The parts, each a folder. The session's first package layer may be absent.
  std::string image, layer, files;
  // The rest is of use only where `compatibility` is the same. It is all empty if only the files
  // were saved.
  std::string compatibility;
  std::string host_state;
  std::string checkpoint;                // The id of the one at which the session is paused.
  std::vector<std::string> checkpoints;  // The ids of those that the caller has kept.
  // Every part that the session needs, with the bytes that count against its owner's quota.
  std::map<std::string, uint64_t> parts;

  [[nodiscard]] bool has_expired() const { return unix_seconds() >= opened + spec.max_lifetime; }
};

std::string to_text(const SavedRecord& saved);
// Throws an exception whose message says what is wrong with it.
SavedRecord parse_saved_record(std::string_view text);

// What a package layer is called among the parts.
inline std::string layer_name(std::string_view id) { return cat("layer-", id); }

}  // namespace cloche
