// Takes the guest's memory out of a migration, so that clones can map it instead of loading it.
//
// QEMU could do this itself, by migrating into a second VM. That costs another process, and a page
// of the host's for every page that the guest has never used. QEMU keeps the stream's format stable
// for its own later versions; see docs/devel/migration in its source.
#pragma once

#include <cstdint>

#include "base/clock.h"

namespace cloche::backend::qemu {

struct MigrationFiles {
  int memory;  // An empty file of the memory's size.
  int state;   // Gets all the rest, which is itself a migration.
};

// Blocks until the stream ends. Throws TooLarge once it has written `most_bytes`, and BootFailed
// if the stream is late or malformed: the VMM is not trusted.
void split_migration(int stream, MigrationFiles files, uint64_t most_bytes, Duration timeout);

}  // namespace cloche::backend::qemu
