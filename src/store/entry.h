// One thing in the cache: a folder of read-only files, and a manifest with their checksums.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "base/fd.h"

namespace cloche::store {

using Files = std::map<std::string, Fd>;
// The space that they take on disk.
uint64_t size_of(const Files& files);

// An entry holds its files open, so it stays usable whatever happens to the folder. It also holds a
// shared lock on the folder, which tells eviction to skip it. Copies share all that.
class Entry {
  struct State {
    fs::path path;
    Fd folder;
    std::string id, manifest;
    Files files;
  };

 public:
  // Refers to an entry without keeping it open.
  class Weak {
   public:
    explicit Weak(const Entry& entry) : state_(entry.state_) {}
    // Nothing if every copy of the entry has gone.
    [[nodiscard]] std::optional<Entry> lock() const;

   private:
    std::weak_ptr<const State> state_;
  };

  // Nothing if the folder is absent or damaged.
  static std::optional<Entry> open(const fs::path& folder);
  // Makes the files durable and read-only, and returns their manifest. Slow: it reads them all.
  // It does not read those that `donor` has too.
  static std::string seal(const std::string& label, const Files& files,
                          const Entry* donor = nullptr);
  // Gives sealed files their names in the empty `folder`, durably.
  static void write(const fs::path& folder, const std::string& manifest, const Files& files);
  // What an entry is, in words; "" if it is damaged.
  static std::string label_of(const fs::path& folder);

  // Makes the empty `folder` another entry with the same files, by hard links where it can.
  void copy_to(const fs::path& folder) const { write(folder, state_->manifest, files()); }
  // Slow: it reads every file, whereas `open` trusts a file's size and time.
  [[nodiscard]] bool matches_checksums() const;

  // Changes whenever the content does.
  [[nodiscard]] const std::string& id() const { return state_->id; }
  [[nodiscard]] int file(const std::string& name) const { return state_->files.at(name).get(); }
  [[nodiscard]] const Files& files() const { return state_->files; }
  [[nodiscard]] const fs::path& path() const { return state_->path; }
  [[nodiscard]] fs::path tree() const { return state_->path / "tree"; }
  // False once the folder has been removed or replaced.
  [[nodiscard]] bool is_current() const;

 private:
  std::shared_ptr<const State> state_;
};

}  // namespace cloche::store
