#pragma once

#include <string>
#include <vector>

namespace cloche {

// The packages in a requirements.txt or a package.json, unchecked. Throws InvalidRequest.
std::vector<std::string> packages_in(std::string_view file, std::string_view label);

}  // namespace cloche
