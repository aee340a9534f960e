// The folder of one detached session. The server that has the session holds a lock on it.
//
//   record          see record.h; one rename replaces it, and so turns one save into the next
//   PART/           a store::Entry, which never changes; the record names those that it needs
//   resumed-SAVE    the session has run since that save, so a crash would lose work
//   stopping        its server is about to save it and let go of it
//
// Apart from the constructor, all methods block on the disk.
#pragma once

#include "session/saved/record.h"

namespace cloche {

class SavedFolder {
 public:
  // Null if another process holds the folder, or it is gone.
  static std::unique_ptr<SavedFolder> try_to_lock(const fs::path& path);
  static fs::path record_in(const fs::path& path) { return path / "record"; }
  static bool is_stopping(const fs::path& path);

  SavedFolder(fs::path path, Fd lock) : path_(std::move(path)), lock_(std::move(lock)) {}
  [[nodiscard]] const fs::path& path() const { return path_; }

  // These two do nothing if there is such a part already. Parts count once a record names them.
  void add_part(const std::string& name, const store::Files& files) const;
  // For an image or a package layer, which sessions share by hard links.
  void add_part(const std::string& name, const store::Entry& entry) const;
  [[nodiscard]] bool has_part(const std::string& name) const;
  // Nothing if it is absent or damaged.
  [[nodiscard]] std::optional<store::Entry> open_part(const std::string& name) const;

  // Makes this the session's save, durably.
  void commit(const SavedRecord& saved) const;
  // Removes what that save does not need, such as what a crash has left.
  void prune(const SavedRecord& saved) const;
  void remove() const;

  void mark_resumed(const SavedRecord& saved) const;
  [[nodiscard]] bool was_resumed(const SavedRecord& saved) const;
  void set_stopping(bool is_stopping) const;

 private:
  void publish_part(const std::string& name,
                    const std::function<void(const fs::path&)>& fill) const;
  [[nodiscard]] std::optional<store::Entry> part_of_any_session(const std::string& name) const;

  fs::path path_;
  Fd lock_;
};

}  // namespace cloche
