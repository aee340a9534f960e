// From a bare kernel to an ordinary-looking Linux machine.
#pragma once

#include <sys/types.h>

#include "base/fd.h"

namespace cloche::guest {

inline constexpr uid_t kUser = 1000;  // Also the group.

// Loads drivers, and mounts the image as the root with the scratch disk on it.
void boot();

fs::path await_disk(std::string_view serial);

// The byte stream to the host, non-blocking.
Fd open_channel();

}  // namespace cloche::guest
