// Our stdin, of which each source gets a copy. It is read only as fast as some source takes it.
#pragma once

#include "base/async.h"
#include "base/fd.h"

namespace cloche::cli {

class Input {
 public:
  // `spool` keeps what has been read, for the sources that are behind. One source needs none.
  Input(bool available, Fd spool);

  // The bytes from `offset` on, as soon as there are any; "" at the end.
  Task<std::string> read(uint64_t offset);

 private:
  Fd spool_;
  uint64_t size_ = 0;
  bool ended_;
  Condition grown_;
};

}  // namespace cloche::cli
