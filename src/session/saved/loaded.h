// Reads a saved session back, as far as that can be done without starting its sandbox.
#pragma once

#include "scheduler/dispatcher.h"
#include "session/cell_queue.h"
#include "session/saved/catalog.h"

namespace cloche {

// What the host knew of a session when it was saved. Only the same build can decode it.
struct HostState {
  Checkpoint paused_at;
  std::vector<Checkpoint> kept;
  ProcessTable::Transcripts transcripts;

  static auto fields(auto& self) { return std::tie(self.paused_at, self.kept, self.transcripts); }
};
inline constexpr const char* kContent = "content";  // The name of a part's only file.

struct LoadedSession {
  SavedRecord saved;
  SharedHardware hardware;
  CellQueue::Layers layers;
  bool was_resumed = false;
  // If the memory cannot be used, `memory` is empty and `loss` says why.
  std::optional<HostState> memory;
  std::string loss;
};

// Memory can be restored only where this is the same.
Task<std::string> compatibility_of(const Hardware& hardware, SavedCatalog& catalog);

// Throws SessionEnded if the session is damaged, and InvalidRequest if the operator now forbids
// something that it has.
Task<LoadedSession> load_session(const SavedFolder& folder, const Tenant& owner,
                                 const Ceilings& ceilings, Dispatcher& dispatcher,
                                 SavedCatalog& catalog);

}  // namespace cloche
