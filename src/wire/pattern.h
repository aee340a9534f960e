// A path in the guest that may hold the wildcards *, ?, [...] and **. The guest uses it to pick
// files, and the host to check that it got no others.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/fd.h"
#include "wire/messages.h"

namespace cloche::wire {

// The absolute, normal form of a guest path that may be relative, or start with "~".
std::string in_guest(std::string_view path, const Folders& folders = {});

// The folders in which the code can write without root.
std::vector<std::string_view> writable_folders();

class Pattern {
 public:
  explicit Pattern(std::string_view text, bool is_literal = false, const Folders& folders = {});

  // The deepest folder that is spelt without wildcards. Names are relative to it.
  [[nodiscard]] const fs::path& base() const { return base_; }
  [[nodiscard]] bool has_wildcards() const { return has_wildcards_; }

  // True if `name` matches, or lies in a folder that does.
  [[nodiscard]] bool selects(std::string_view name) const;
  // True if something beneath the folder `name` could be selected.
  [[nodiscard]] bool may_select_beneath(std::string_view name) const;

 private:
  struct Match {
    bool selected = false;
    bool may_match_deeper = false;
  };
  [[nodiscard]] Match match(std::string_view name) const;

  fs::path base_;
  std::vector<std::string> parts_;
  bool has_wildcards_ = false;
};

}  // namespace cloche::wire
