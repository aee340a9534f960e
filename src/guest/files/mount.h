#pragma once

#include <sys/mount.h>

#include "base/error.h"
#include "base/fd.h"

namespace cloche::guest {

// Makes the mount point if need be. Nothing in the guest honours set-uid bits.
inline void mount_at(const fs::path& target, const char* type, unsigned long flags,
                     const char* options = "", const fs::path& source = "none") {
  fs::create_directories(target);
  check(mount(source.c_str(), target.c_str(), type, flags | MS_NOSUID, options), "mount ", target);
}

}  // namespace cloche::guest
