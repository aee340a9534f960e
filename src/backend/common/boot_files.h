// The files that any VMM needs for a boot, besides the image.
#pragma once

#include "base/assets.h"
#include "io/async.h"
#include "store/store.h"

namespace cloche::backend {

// The image's kernel modules, the agent and the runners. It lives in memory.
Fd make_initramfs(const store::Entry& image, const Assets& assets);

// The options that a guest's kernel gets from every VMM.
std::string kernel_options();

// An empty file on the cache's disk, which a VMM can reopen even if it runs as another user.
Fd file_for_vmm(const store::Store& cache);
// Makes a checkpoint's files read-only. No VMM has opened them, and each will only read them.
void protect(store::Files& files);

// Turns an empty file into a sparse ext4 disk that can hold at least `megabytes`.
Task<> format_scratch(int file, uint32_t megabytes);

// `to` must be an empty file.
Task<> copy_disk(int from, int to);

}  // namespace cloche::backend
