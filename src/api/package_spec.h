// Packages as users name them. An installer cannot mistake one for an option, a path or a URL.
#pragma once

#include <string>

#include "wire/messages.h"

namespace cloche {

struct PackageSpec {
  // As in pandas[excel]>=2,<3 or @scope/name@^1.2. Throws InvalidRequest.
  static PackageSpec parse(wire::Registry registry, std::string_view given);

  std::string name;  // Normalised by the registry's rules.
  std::string text;
  bool is_pinned = false;
};

std::string normal_package_name(wire::Registry registry, std::string_view name);

}  // namespace cloche
