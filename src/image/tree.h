// An image or a layer as a plain folder, for backends that cannot mount its file system.
#pragma once

#include "image/store.h"

namespace cloche::image {

// `name` is that of the entry's file. Everything in the folder is ours, and anyone may read it.
Task<Entry> unpack(Store& cache, const Entry& entry, std::string name, Progress progress);

}  // namespace cloche::image
