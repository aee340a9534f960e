#pragma once

#include <functional>
#include <string_view>

namespace cloche {

// Gets one line for the user whenever something slow or noteworthy begins. It returns false if the
// line was not shown, as under --quiet.
using Progress = std::function<bool(std::string_view)>;

}  // namespace cloche
