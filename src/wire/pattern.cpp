#include "wire/pattern.h"

#include <fnmatch.h>

#include <set>

#include "base/text.h"
#include "wire/messages.h"

namespace cloche::wire {

std::string in_guest(std::string_view path) {
  const std::string spelt =
      path == "~" || path.starts_with("~/") ? cat('.', path.substr(1)) : std::string(path);
  std::string normal = (fs::path(kHome) / spelt).lexically_normal();
  while (normal.size() > 1 && normal.ends_with('/')) normal.pop_back();
  return normal;
}

Pattern::Pattern(std::string_view text, bool is_literal) {
  const fs::path path = in_guest(text);
  for (const auto& part : path) {
    if (!is_literal && part.native().find_first_of("*?[") != std::string::npos)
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

bool Pattern::selects(std::string_view name) const { return walk(name).selected; }

bool Pattern::may_select_beneath(std::string_view name) const { return walk(name).alive; }

// Tracks every place in the pattern that the name could have reached, so no input makes it slow.
Pattern::Walk Pattern::walk(std::string_view name) const {
  std::set<size_t> places = {0};
  for (const auto piece : split(name, '/')) {
    const std::string part(piece);
    std::set<size_t> next;
    for (const size_t place : places) {
      const std::string& wanted = parts_[place];
      const bool is_last = place + 1 == parts_.size();
      if (wanted == "**" && !is_last) {
        places.insert(place + 1);  // Visited later in this same loop.
        if (!part.starts_with('.')) next.insert(place);
      } else if (wanted == part ||
                 (has_wildcards_ && fnmatch(wanted.c_str(), part.c_str(), FNM_PERIOD) == 0)) {
        if (is_last) return {.selected = true, .alive = true};
        next.insert(place + 1);
      }
    }
    places = std::move(next);
  }
  return {.selected = false, .alive = !places.empty()};
}

}  // namespace cloche::wire
