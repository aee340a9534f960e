// What goes into a guest image. docs/images.md describes the file.
#pragma once

#include <string>
#include <vector>

#include "base/assets.h"

namespace cloche::image {

struct Recipe {
  std::string name;
  std::string release;
  std::vector<std::string> packages, pip, setup;
};

// `image` is "default", or the path of a recipe.
Recipe load_recipe(const std::string& image, const Assets& assets);

}  // namespace cloche::image
