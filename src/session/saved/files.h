// Takes the files out of a session that is being saved, and makes a new sandbox from them.
#pragma once

#include "session/cell_queue.h"

namespace cloche {

// A throwaway copy of a checkpoint's sandbox. It has no network, and its commands are killed.
Task<std::unique_ptr<Sandbox>> open_copy(const Checkpoint& checkpoint);

// These two return an unnamed file. The first leaves the session as it is, since it uses a copy.
Task<Fd> files_of(const SessionSandbox& session, const Checkpoint& checkpoint);
// This one kills the session's code.
Task<Fd> files_of_running(const SessionSandbox& session);

// A quiesced sandbox that is open as that session, with these files and installed package layers.
Task<std::unique_ptr<Sandbox>> sandbox_from_files(const SessionSandbox& session, store::Entry files,
                                                  std::map<wire::Registry, store::Entry> layers,
                                                  bool is_cold);

}  // namespace cloche
