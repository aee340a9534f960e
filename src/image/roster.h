// The packages of one registry that may be named.
#pragma once

#include "image/spec.h"

namespace cloche::image {

class Roster {
 public:
  // `popular` has a name on each line, the most used first. One of `own` may end in a *.
  Roster(wire::Registry registry, std::string_view popular, const std::vector<std::string>& own);

  [[nodiscard]] bool has(const std::string& name) const;
  // For a name that it lacks, with the nearest. `can_skip` is whether to mention the flag.
  [[nodiscard]] std::string refusal_of(const std::string& name, bool can_skip) const;

 private:
  [[nodiscard]] std::string nearest_to(const std::string& name) const;

  wire::Registry registry_;
  std::string lines_;  // With a line break before and after each name.
  std::vector<std::string> prefixes_;
  bool has_popular_;
};

}  // namespace cloche::image
