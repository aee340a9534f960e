// The files that any VMM needs for a boot, besides the image.
#pragma once

#include "base/assets.h"
#include "base/async.h"
#include "image/entry.h"

namespace cloche::backend {

// The image's kernel modules, the agent and the runners. It lives in memory.
Fd make_initramfs(const image::Entry& image, const Assets& assets);

// Turns an empty file into a sparse ext4 disk that can hold at least `megabytes`.
Task<> format_scratch(int file, uint32_t megabytes);

// Into an empty file.
Task<> copy_disk(int from, int to);

}  // namespace cloche::backend
