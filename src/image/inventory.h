// What an image consists of. Its file `inventory` has a line for each package: kind, name, version.
#pragma once

#include <vector>

#include "base/fd.h"

namespace cloche::image {

struct Package {
  std::string kind, name, version;
};

// `folder` is an image's entry. An imported one may hold anything, so odd lines are passed over.
std::vector<Package> packages_of(const fs::path& folder);

}  // namespace cloche::image
