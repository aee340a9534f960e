// Finds the files that code made or changed in its home.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "wire/messages.h"

namespace cloche::guest {

class Survey {
 public:
  // Notes the state of the home now.
  Survey();

  // Adds what differs since then, within fixed bounds on time and size.
  void report_changes(const std::vector<std::string>& ignored, wire::Report& report) const;

 private:
  struct Stamp {
    uint64_t inode, size;
    std::pair<int64_t, int64_t> modified, changed;
    bool operator==(const Stamp&) const = default;
  };
  template <class Visit>
  static bool walk(const std::string& folder, const Visit& visit);

  std::map<std::string, Stamp> before_;
};

}  // namespace cloche::guest
