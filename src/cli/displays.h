// Saves a result's displays as files.
#pragma once

#include <boost/json/array.hpp>

#include "base/fd.h"

namespace cloche::cli {

// Each is saved in its richest form, as 1.png, 2.html and so on. It returns the paths.
std::vector<std::string> save_displays(const boost::json::array& displays, const fs::path& folder);

}  // namespace cloche::cli
