// The saved sessions in the data folder, which any number of servers may share.
//
//   sessions/v1/OWNER/ID/    see folder.h; OWNER is a hash of the key's name
//
// A server takes a session only when a request names it. Until then the catalog lists it, counts it
// against its owner's quota, and removes it once it has expired.
#pragma once

#include "io/mutex.h"
#include "session/saved/folder.h"

namespace cloche {

// The error for a saved session that cannot be read.
Error damage_error(std::string_view id, std::string_view problem);

class SavedCatalog {
 public:
  struct Listing {
    std::optional<SavedRecord> saved;  // Without its history's entries. Nothing if it is damaged.
    std::string damage;
    std::pair<ino_t, int64_t> version;  // Of the record's file.
    std::vector<Charge> charges;
  };
  using OnExpiry = std::function<void(const SavedRecord&)>;

  SavedCatalog(const fs::path& data_folder, CheckpointStore& store, OnExpiry on_expiry,
               Progress progress);

  // Ends only by cancellation.
  Task<> maintain();
  // Reads what has changed: all of it, or one session's folder.
  Task<> refresh(fs::path only = fs::path());
  Task<> until_refreshed() { return refreshing_.until_free(); }
  // Waits a while for servers that are stopping, since they are about to save their sessions.
  Task<> until_others_have_stopped(fs::path folder);
  // By the session's folder.
  [[nodiscard]] const std::map<fs::path, Listing>& listings() const { return listings_; }

  [[nodiscard]] const fs::path& root() const { return root_; }
  [[nodiscard]] fs::path folder_of(std::string_view owner) const;
  // Empty if the owner has no such session.
  [[nodiscard]] fs::path find(std::string_view owner, std::string_view id) const;
  [[nodiscard]] std::unique_ptr<SavedFolder> create(std::string_view owner,
                                                    std::string_view id) const;
  // Null if the session was never saved, or has been removed. Throws Busy if another server has it.
  static Task<std::unique_ptr<SavedFolder>> claim(fs::path path);

  // Changes with any change to this program.
  Task<std::string> build_digest();

 private:
  using Scan = std::map<fs::path, std::optional<Listing>>;  // Nothing for one that is unchanged.
  [[nodiscard]] Scan scan(const fs::path& only, std::vector<SavedRecord>& expired) const;
  void scan_one(const fs::path& path, Scan& found, std::vector<SavedRecord>& expired) const;

  fs::path root_;
  CheckpointStore& store_;
  OnExpiry on_expiry_;
  Progress progress_;
  std::map<fs::path, Listing> listings_;  // It changes only under `refreshing_`.
  Mutex refreshing_;
  std::string build_digest_;
};

}  // namespace cloche
