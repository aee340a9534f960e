// The variables and the shell that a program finds in this image.
#pragma once

#include <string>
#include <vector>

namespace cloche::guest {

// The variables that an imported image sets.
const std::vector<std::string>& image_environment();
// The environment of a program whose request sets no variables.
std::vector<std::string> base_environment();
// False for an image such as Alpine's, whose shell code is run by `sh`.
bool has_bash();

}  // namespace cloche::guest
