// What goes into a guest image. docs/images.md describes the file.
#pragma once

#include <string>
#include <vector>

#include "base/assets.h"
#include "base/toml_file.h"

namespace cloche::image {

inline constexpr auto kShippedRecipes =
    std::to_array<std::string_view>({"default", "python3.11", "bun", "shell", "grading"});

struct Recipe {
  std::string name;
  std::string release;
  std::vector<std::string> packages, pip, wheels, npm, setup;
  std::string javascript;
  bool has_toolbox = false;  // The default image alone: see images/toolbox.sh.

  // The names of the files that make up the image.
  [[nodiscard]] std::vector<std::string> files() const;
};

bool is_shipped(std::string_view image);
inline bool is_recipe_file(std::string_view image) { return image.ends_with(".toml"); }
inline bool is_recipe(std::string_view image) { return is_shipped(image) || is_recipe_file(image); }
// For a recipe's path, the file's name without its extension. Other names are unchanged.
std::string short_name(const std::string& image);
Recipe parse_recipe(TomlFile file, std::string name);
// `image` is the name of a shipped recipe, or a path.
Recipe load_recipe(const std::string& image, const Assets& assets);

}  // namespace cloche::image
