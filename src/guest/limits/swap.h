// Compressed swap in a VM's own memory, on zram.
#pragma once

#include "base/fd.h"

namespace cloche::guest {

class Swap {
 public:
  // Turns it on, with room for so much before compression.
  explicit Swap(uint64_t megabytes);

  // The memory that the compressed pages take. The kernel charges it to no cgroup.
  [[nodiscard]] uint64_t used_bytes() const;

 private:
  Fd statistics_;
};

}  // namespace cloche::guest
