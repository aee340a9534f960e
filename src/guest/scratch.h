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

// A VM's write succeeds once it is in the page cache. If the host then has no room for it, the
// kernel drops the data, and tells only its log. So the agent reads that, and ends the sandbox
// before the code can act on what it reads back.
class DiskErrors {
 public:
  DiskErrors();

  [[nodiscard]] int fd() const { return log_.get(); }
  // Throws if any has been logged.
  void check() const;

 private:
  Fd log_;
};

}  // namespace cloche::guest
