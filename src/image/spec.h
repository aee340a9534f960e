// Packages as users name them. What passes here can be no option, path or URL to an installer.
#pragma once

#include <string>

#include "wire/messages.h"

namespace cloche::image {

struct Spec {
  // As in pandas[excel]>=2,<3 or @scope/name@^1.2. Throws InvalidRequest.
  static Spec parse(wire::Registry registry, std::string_view given);

  std::string name;  // In the one spelling that the registry takes all others for.
  std::string text;
  bool is_pinned = false;
};

std::string normal_name(wire::Registry registry, std::string_view name);

}  // namespace cloche::image
