// Finds the files that code made or changed in its home, its working folder and the work folders.
#pragma once

#include <sys/stat.h>

#include <map>
#include <string>
#include <vector>

#include "base/clock.h"
#include "wire/messages.h"

namespace cloche::guest {

inline constexpr Duration kLongestWalk = 2s;

// Many of these files will be deleted by the end, or be left out of the report.
inline constexpr size_t kMostChangedNames = 20'000;

// The path as the code would write it: relative, if it is beneath the working folder.
std::string from_cwd(const std::string& path);

// The folders whose changes are reported, each with a final slash. None is inside another.
std::vector<std::string> watched_folders();

// Shortens and sorts a report's paths, and keeps what one message can hold. The deepest go first,
// so that an installed package's thousands of files do not crowd out the code's own.
void fit_changed_files(wire::Report& report);

class ChangeScanner {
 public:
  // It never finds a change.
  ChangeScanner() : can_trust_folder_times_(true) {}
  // Records the current state of the folders, except for the paths in `ignored`.
  explicit ChangeScanner(std::vector<std::string> ignored);
  // Call this later, before the code runs. If `may_differ`, it records any new state of the home.
  void refresh(bool may_differ);

  [[nodiscard]] const std::vector<std::string>& ignored() const { return ignored_; }

  [[nodiscard]] bool has_changed_beneath(const std::string& path) const;
  // Adds the files that differ from the recorded state, within fixed bounds on time and size.
  void report_changes(wire::Report& report) const;

 private:
  struct FileState {
    explicit FileState(const struct stat& file);
    bool operator==(const FileState&) const = default;

    bool is_folder;
    uint64_t inode, size;
    std::pair<int64_t, int64_t> modified, changed;
  };
  template <class Visit>
  bool walk(const std::string& folder, const Visit& visit) const;
  static bool is_unchanged(const std::pair<const std::string, FileState>& entry);
  [[nodiscard]] bool is_all_unchanged() const;

  std::vector<std::string> ignored_;
  std::map<std::string, FileState> before_;
  // File times are coarse, so a folder's time may not show a change made just after a scan.
  bool can_trust_folder_times_ = false;
};

}  // namespace cloche::guest
