// The packages of one registry that may be named.
#pragma once

#include "api/package_spec.h"

namespace cloche {

class PackageAllowlist {
 public:
  // `popular` has a name on each line, the most used first. A `configured` name may end in *.
  PackageAllowlist(wire::Registry registry, std::string_view popular,
                   const std::vector<std::string>& configured);

  [[nodiscard]] bool has(const std::string& name) const;
  // The error for an unlisted name, with the nearest match. `can_skip` mentions --no-validation.
  [[nodiscard]] std::string refusal_of(const std::string& name, bool can_skip) const;

 private:
  [[nodiscard]] std::string nearest_to(const std::string& name) const;

  wire::Registry registry_;
  std::string lines_;  // With a line break before and after each name.
  std::vector<std::string> prefixes_;
  bool has_popular_;
};

}  // namespace cloche
