// Takes the guest's memory out of a migration, so that clones can map it instead of loading it.
//
// QEMU could do this itself, by migrating into a second VM. That costs another process, and a page
// of the host's for every page that the guest has never used. The stream's form is QEMU's promise
// to its own later versions; see docs/devel/migration in its source.
#pragma once

#include <cstdint>

#include "base/clock.h"

namespace cloche::backend::qemu {

struct MigrationParts {
  int memory;  // An empty file of the memory's size.
  int state;   // Gets all the rest, which is itself a migration.
};

// Blocks until the stream ends. Throws TooLarge once it has written `most_bytes`, and BootFailed
// if the stream is late or malformed: the VMM is not trusted.
void split_migration(int stream, MigrationParts parts, uint64_t most_bytes, Duration patience);

}  // namespace cloche::backend::qemu
