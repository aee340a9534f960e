// From a bare kernel to an ordinary-looking Linux machine.
#pragma once

#include "base/fd.h"
#include "wire/messages.h"

namespace cloche::guest {

using wire::kUser;

// Loads drivers, and mounts the image as the root with the scratch disk on it.
void boot();
// In its place, where the host has mounted the image already.
void move_in();

fs::path await_disk(std::string_view role);

// Non-blocking.
Fd open_virtio_port();

}  // namespace cloche::guest
