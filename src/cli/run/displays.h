// Saves a result's displays as files.
#pragma once

#include <boost/json/array.hpp>

#include "base/fd.h"

namespace cloche::cli {

// Saves each display in its richest format, as 1.png, 2.html and so on. Returns the paths.
std::vector<std::string> save_displays(const boost::json::array& displays, const fs::path& folder);

}  // namespace cloche::cli
