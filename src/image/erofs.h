// The little that the host needs to know of an image's file system, which it never mounts.
#pragma once

#include "base/fd.h"

namespace cloche::image {

// True if the image was made with `-E noinline_data`, without which gVisor cannot map its files.
// The superblock has no flag for that, so images/build.sh and the installer mark such images with
// this UUID.
inline bool has_whole_blocks(int file) {
  constexpr uint64_t kUuidOffset = 1024 + 48;
  constexpr std::string_view kUuid{"\xc1\x0c\x4e\x00\xb1\x0c\x40\x00\x80\0\0\0\0\0\0\1", 16};
  return read_at(file, kUuidOffset, kUuid.size()) == kUuid;
}

}  // namespace cloche::image
