#include "server/core/spool.h"

#include "base/error.h"

namespace cloche::server {

void Spool::append(std::string_view bytes) {
  const uint64_t before = std::exchange(size_, size_ + bytes.size());
  if (size_ > most_mb_ * kMiB)
    throw Error(Fault::FileError, cat("the upload is larger than ", most_mb_, " MB (", limit_, ')'),
                0, ENOSPC);
  if (size_ / kMiB != before / kMiB && cache_.is_nearly_full())
    throw Error(Fault::FileError, "the server's disk has no room for the upload; try again later",
                0, ENOSPC);
  write_all(file_.get(), bytes, "to the cache");
}

}  // namespace cloche::server
