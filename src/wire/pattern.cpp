#include "wire/pattern.h"

#include <fnmatch.h>

#include <set>

#include "base/text.h"

namespace cloche::wire {

std::string in_guest(std::string_view path, const Folders& folders) {
  const bool is_in_home = path == "~" || path.starts_with("~/");
  const fs::path whole =
      is_in_home ? fs::path(cat(folders.home, path.substr(1))) : fs::path(folders.cwd) / path;
  std::string normal = whole.lexically_normal();
  while (normal.size() > 1 && normal.ends_with('/')) normal.pop_back();
  return normal;
}

std::vector<std::string_view> writable_folders() {
  std::vector<std::string_view> folders = {kHome, "/tmp", "/var/tmp", "/dev/shm"};
  folders.insert(folders.end(), kWorkFolders.begin(), kWorkFolders.end());
  return folders;
}

Pattern::Pattern(std::string_view text, bool is_literal, const Folders& folders) {
  const fs::path path = in_guest(text, folders);
  // The folder that a pattern starts from has no wildcards, whatever its name.
  const fs::path start =
      in_guest(text.starts_with('/') || text.starts_with("~/") ? text.substr(0, 1) : ".", folders);
  auto fixed = std::distance(path.begin(), std::ranges::mismatch(path, start).in1);
  for (const auto& part : path) {
    if (fixed-- <= 0 && !is_literal && part.native().find_first_of("*?[") != std::string::npos)
      has_wildcards_ = true;
    if (has_wildcards_) {
      parts_.push_back(part);
    } else {
      base_ /= part;
    }
  }
  if (!has_wildcards_) {
    parts_.push_back(path.filename());
    base_ = path.parent_path();
  }
}

bool Pattern::selects(std::string_view name) const { return match(name).selected; }

bool Pattern::may_select_beneath(std::string_view name) const {
  return match(name).may_match_deeper;
}

// Tracks every position in the pattern that the name could have reached, so no input makes it slow.
Pattern::Match Pattern::match(std::string_view name) const {
  std::set<size_t> positions = {0};
  for (const auto piece : split(name, '/')) {
    const std::string part(piece);
    std::set<size_t> next;
    for (const size_t place : positions) {
      const std::string& wanted = parts_[place];
      const bool is_last = place + 1 == parts_.size();
      if (wanted == "**" && !is_last) {
        positions.insert(place + 1);  // Visited later in this same loop.
        if (!part.starts_with('.')) next.insert(place);
      } else if (wanted == part ||
                 (has_wildcards_ && fnmatch(wanted.c_str(), part.c_str(), FNM_PERIOD) == 0)) {
        if (is_last) return {.selected = true, .may_match_deeper = true};
        next.insert(place + 1);
      }
    }
    positions = std::move(next);
  }
  return {.selected = false, .may_match_deeper = !positions.empty()};
}

}  // namespace cloche::wire
