// Sets a VM up, from a bare kernel to an ordinary-looking Linux machine.
#pragma once

#include "base/fd.h"

namespace cloche::guest {

// Reads an environment variable from the host, which a VM gets as a kernel option. "" if unset.
std::string_view boot_option(const char* name);

// Loads drivers, and mounts the image as the root with the scratch disk on it.
void boot();
// Makes /dev/fd, /dev/stdin and the like.
void link_descriptors();

fs::path await_disk(std::string_view role);

// Non-blocking.
Fd open_virtio_port();

}  // namespace cloche::guest
