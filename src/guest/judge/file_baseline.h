// Remembers all that is in the code's writable folders, and can put it back.
#pragma once

#include <map>

#include "base/fd.h"

namespace cloche::guest {

class FileBaseline {
 public:
  FileBaseline();

  // No process of the code may be running. It costs one `lstat` for each name that is unchanged.
  void restore();

 private:
  struct Entry {
    struct stat status{};
    std::string link_target;
    uint64_t offset = 0;  // Of a file's bytes in `contents_`.
  };

  void record(const fs::path& path);
  void remove_new_names(const fs::path& folder) const;
  void recreate(const fs::path& path, const Entry& entry) const;

  std::map<fs::path, Entry> entries_;  // A folder comes before what it holds.
  Fd contents_;
};

}  // namespace cloche::guest
