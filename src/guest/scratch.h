// The one writable disk, which holds the home, /tmp and /var/tmp.
#pragma once

#include <string>

#include "base/fd.h"

namespace cloche::guest {

// Once it is mounted. The home starts as a copy of the image's.
void share_out_scratch();

// A file there that has no name, and that the code cannot reach.
Fd private_scratch_file();

class Scratch {
 public:
  Scratch();

  // The disk has the size of its class. This puts all but `megabytes` of it out of reach.
  void limit_to(uint64_t megabytes) const;
  // Raises the limit, if that is what it takes to have `bytes` free.
  void make_room(uint64_t bytes) const;
  // As "major:minor".
  [[nodiscard]] const std::string& device() const { return device_; }

 private:
  std::string device_;
  fs::path reserve_;
  uint64_t block_size_ = 0;
  uint64_t free_blocks_ = 0;  // Before any code ran.
};

}  // namespace cloche::guest
