// The files that any VMM needs for a boot, besides the image.
#pragma once

#include "base/assets.h"
#include "base/async.h"
#include "image/store.h"

namespace cloche::backend {

// The image's kernel modules, the agent and the runners. It lives in memory.
Fd make_initramfs(const image::Entry& image, const Assets& assets);

// The options that a guest's kernel gets from every VMM.
std::string kernel_options();

// An empty file on the cache's disk, which a VMM can reopen even if it runs as another user.
Fd file_for_vmm(const image::Store& cache);
// For a checkpoint's files, which no VMM has had: each will get them for reading alone.
void protect(image::Files& files);

// Turns an empty file into a sparse ext4 disk that can hold at least `megabytes`.
Task<> format_scratch(int file, uint32_t megabytes);

// Into an empty file.
Task<> copy_disk(int from, int to);

}  // namespace cloche::backend
