// An image or a layer as a plain folder, for backends that cannot mount its file system.
#pragma once

#include "store/store.h"

namespace cloche::store {

// `name` is that of the entry's file. Everything in the folder is ours, and anyone may read it.
Task<Entry> unpack(Store& cache, const Entry& entry, std::string name, Progress progress);

}  // namespace cloche::store
