// The one writable disk, which holds the home, the work folders, /tmp and /var/tmp.
#pragma once

#include <string>
#include <vector>

#include "base/fd.h"

namespace cloche::guest {

// For a sandbox without root. The home starts as a copy of the image's home.
void mount_scratch_folders();

// The work folders that start empty, and are the user's. An image may lack one, or have files of
// its own there.
const std::vector<std::string>& empty_work_folders();

// An unnamed file on the scratch disk, which the code cannot reach.
Fd private_scratch_file();

class Scratch {
 public:
  Scratch();

  // The disk is as large as its size class allows. This reserves all but `megabytes` of it.
  void limit_to(uint64_t megabytes);
  // Raises the limit if necessary, so that `bytes` are free.
  void make_room(uint64_t bytes) const;
  // As "major:minor".
  [[nodiscard]] const std::string& device() const { return device_; }

 private:
  std::string device_;
  fs::path reserve_;
  uint64_t free_blocks_ = 0;  // When the first limit was set.
};

// A VM's write succeeds once it is in the page cache. If the host then has no room for it, the
// kernel drops the data, and reports that only in its log. So the agent reads the log, and ends the
// sandbox before the code can act on what it reads back.
class DiskErrors {
 public:
  DiskErrors();

  [[nodiscard]] int fd() const { return log_.get(); }
  // Throws if a disk error has been logged.
  void check() const;

 private:
  Fd log_;
};

}  // namespace cloche::guest
