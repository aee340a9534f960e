// Finds the files that code made or changed in its home.
#pragma once

#include <sys/stat.h>

#include <map>
#include <string>
#include <vector>

#include "base/clock.h"
#include "wire/messages.h"

namespace cloche::guest {

inline constexpr Duration kLongestWalk = 2s;

std::string path_in_home(const std::string& name);

// Keeps a report's files within what one message can hold.
class ChangeList {
 public:
  explicit ChangeList(wire::Report& report) : report_(report) {}

  // False if there is no room.
  bool add(const std::string& name, uint64_t size);

 private:
  wire::Report& report_;
  size_t name_bytes_ = 0;
};

class Survey {
 public:
  // Notes the state of the home now, but for the names in `ignored`.
  explicit Survey(std::vector<std::string> ignored);
  // To be called some time later, before the code runs. It notes the state again if that may
  // differ.
  void refresh(bool may_differ);

  [[nodiscard]] const std::vector<std::string>& ignored() const { return ignored_; }

  // For a name in the home itself, whether that of a file or of a folder.
  [[nodiscard]] bool has_changed_beneath(const std::string& name) const;
  // Adds what differs since then, within fixed bounds on time and size.
  void report_changes(wire::Report& report) const;

 private:
  struct Stamp {
    explicit Stamp(const struct stat& file);
    bool operator==(const Stamp&) const = default;

    bool is_folder;
    uint64_t inode, size;
    std::pair<int64_t, int64_t> modified, changed;
  };
  template <class Visit>
  bool walk(const std::string& folder, const Visit& visit) const;
  static bool is_as_noted(const std::pair<const std::string, Stamp>& entry);
  [[nodiscard]] bool is_untouched() const;

  std::vector<std::string> ignored_;
  std::map<std::string, Stamp> before_;
  // File times are coarse, so a folder's proves nothing about changes just after a survey.
  bool is_aged_ = false;
};

}  // namespace cloche::guest
