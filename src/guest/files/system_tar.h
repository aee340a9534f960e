// Writes the sandbox's whole system, from which the host makes an image.
#pragma once

namespace cloche::guest {

// To stdout, in GNU tar's format, with owners, modes, times and hard links. It leaves out sockets,
// pipes and devices, and what is in /dev, /proc, /run and /sys.
void write_system_as_tar();

}  // namespace cloche::guest
