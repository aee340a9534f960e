// An upload that waits on the cache's disk until it is whole.
#pragma once

#include "store/store.h"

namespace cloche::server {

class Spool {
 public:
  // `limit` is the name of the setting that allows only `most_mb`.
  Spool(const store::Store& cache, int64_t most_mb, std::string_view limit)
      : cache_(cache), file_(cache.unnamed_file()), most_mb_(most_mb), limit_(limit) {}

  // Throws FileError, with ENOSPC.
  void append(std::string_view bytes);
  [[nodiscard]] int file() const { return file_.get(); }
  [[nodiscard]] uint64_t size() const { return size_; }

 private:
  const store::Store& cache_;
  Fd file_;
  int64_t most_mb_;
  std::string_view limit_;
  uint64_t size_ = 0;
};

}  // namespace cloche::server
