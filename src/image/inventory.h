// What an image consists of. Its file `inventory` has a line for each package: kind, name, version.
#pragma once

#include <vector>

#include "base/fd.h"

namespace cloche::image {

struct Package {
  std::string kind, name, version;
};

// `inventory` is that file. An imported image may hold anything, so bad lines are skipped.
std::vector<Package> packages_in(int inventory);

}  // namespace cloche::image
