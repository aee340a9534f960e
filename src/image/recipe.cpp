#include "image/recipe.h"

#include <algorithm>

#include "base/toml_file.h"

namespace cloche::image {
namespace {

using Strings = std::vector<std::string>;

// A name starts with a letter or a digit, so that no tool can take it for an option or a path.
bool is_name(std::string_view text, std::string_view punctuation) {
  return !text.empty() && isalnum(static_cast<uint8_t>(text[0])) != 0 &&
         std::ranges::all_of(text, [&](char c) {
           return isalnum(static_cast<uint8_t>(c)) != 0 || punctuation.find(c) != std::string::npos;
         });
}

Recipe parse(TomlFile file, std::string name) {
  Recipe recipe{.name = std::move(name),
                .release = file.take<std::string>("release").value_or("trixie"),
                .packages = file.take<Strings>("packages").value_or(Strings()),
                .pip = file.take<Strings>("pip").value_or(Strings()),
                .setup = file.take<Strings>("setup").value_or(Strings())};
  file.finish();
  if (!is_name(recipe.release, "")) {
    file.refuse(cat(quote(recipe.release), " is not a Debian release; give one such as trixie"));
  }
  for (const auto& package : recipe.packages) {
    if (!is_name(package, "+-.")) {
      file.refuse(cat(quote(package), " is not a Debian package name; give one name to a string"));
    }
  }
  for (const auto& requirement : recipe.pip) {
    if (!is_name(requirement, "-_.[],<>=!~*+ ")) {
      file.refuse(cat(quote(requirement), " is not a requirement; give one such as rich>=13"));
    }
  }
  for (const auto& command : recipe.setup) {
    if (command.find('\0') != std::string::npos) file.refuse("remove the NUL from setup");
  }
  if (!recipe.pip.empty() && std::ranges::count(recipe.packages, "python3-pip") == 0) {
    recipe.packages.emplace_back("python3-pip");
  }
  return recipe;
}

}  // namespace

Recipe load_recipe(const std::string& image, const Assets& assets) {
  if (image == "default") {
    return parse({assets.at("default.toml"), "the default recipe", Fault::InvalidRequest}, image);
  }
  if (!image.ends_with(".toml")) {
    fail(Fault::InvalidRequest, "there is no image named ", quote(image),
         "; give `default`, or the path of a recipe that ends in .toml");
  }
  return parse(TomlFile::load(image, Fault::InvalidRequest),
               printable(fs::path(image).stem().native()));
}

}  // namespace cloche::image
