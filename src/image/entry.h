// One thing in the cache: a folder of read-only files, and a manifest that vouches for them.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/fd.h"

namespace cloche::image {

using Files = std::map<std::string, Fd>;

// It holds its files open, so it stays usable whatever happens to the folder, and it holds a shared
// lock on the folder, which tells eviction to pass it by.
class Entry {
 public:
  // Nothing if the folder is absent or damaged.
  static std::optional<Entry> open(const fs::path& folder);
  // Makes the files durable and read-only, and returns their manifest. Slow: it reads them all.
  static std::string seal(const std::string& label, const Files& files);
  // Gives sealed files their names in the empty `folder`, durably.
  static void write(const fs::path& folder, const std::string& manifest, const Files& files);
  // What an entry is, in words; "" if it is damaged.
  static std::string label_of(const fs::path& folder);

  // Changes whenever the content does.
  [[nodiscard]] const std::string& id() const { return id_; }
  [[nodiscard]] int file(const std::string& name) const { return files_.at(name).get(); }
  [[nodiscard]] const Files& files() const { return files_; }
  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] fs::path tree() const { return path_ / "tree"; }
  // False once the folder has been removed or replaced.
  [[nodiscard]] bool is_current() const;

 private:
  fs::path path_;
  Fd folder_;
  std::string id_;
  Files files_;
};

}  // namespace cloche::image
