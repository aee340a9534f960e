// Ubuntu 24.04 gives user namespaces only to the programs that an AppArmor profile names.
#pragma once

#include <optional>
#include <string>

namespace cloche::jail {

// How to install such a profile for this executable. Nothing if the host does not need one.
std::optional<std::string> apparmor_remedy();

}  // namespace cloche::jail
