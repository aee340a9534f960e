#include "image/recipe.h"

#include <algorithm>

#include "api/package_spec.h"

namespace cloche::image {
namespace {

using Strings = std::vector<std::string>;

// A name starts with a letter or a digit, so that no tool can take it for an option or a path.
bool is_name(std::string_view text, std::string_view punctuation) {
  return !text.empty() && is_made_of(text.substr(0, 1), "") && is_made_of(text, punctuation);
}

}  // namespace

Recipe parse_recipe(TomlFile file, std::string name) {
  Recipe recipe{.name = std::move(name),
                .release = file.take<std::string>("release").value_or("trixie"),
                .packages = file.take<Strings>("packages").value_or(Strings()),
                .pip = file.take<Strings>("pip").value_or(Strings()),
                .wheels = file.take<Strings>("wheels").value_or(Strings()),
                .npm = file.take<Strings>("npm").value_or(Strings()),
                .setup = file.take<Strings>("setup").value_or(Strings()),
                .javascript = file.take<std::string>("javascript").value_or("node")};
  file.finish();
  if (!is_name(recipe.release, "")) {
    file.refuse(cat(quote(recipe.release), " is not a Debian release; give one such as trixie"));
  }
  for (const auto& package : recipe.packages) {
    if (!is_name(package, "+-.")) {
      file.refuse(cat(quote(package), " is not a Debian package name; give one name to a string"));
    }
  }
  try {
    for (const auto& text : recipe.pip) PackageSpec::parse(wire::Registry::PyPi, text);
    for (const auto& text : recipe.wheels) PackageSpec::parse(wire::Registry::PyPi, text);
    for (const auto& text : recipe.npm) PackageSpec::parse(wire::Registry::Npm, text);
  } catch (const Error& error) {
    file.refuse(error.what());
  }
  if (recipe.javascript != "node" && recipe.javascript != "bun") {
    file.refuse(cat("javascript is ", quote(recipe.javascript), "; choose node or bun"));
  }
  for (const auto& command : recipe.setup) {
    if (command.find('\0') != std::string::npos) file.refuse("remove the NUL from setup");
  }
  const auto need = [&](const std::string& package) {
    if (std::ranges::count(recipe.packages, package) == 0) recipe.packages.push_back(package);
  };
  if (!recipe.pip.empty() || !recipe.wheels.empty()) need("python3-pip");
  if (!recipe.npm.empty()) need("npm");
  return recipe;
}

std::vector<std::string> Recipe::files() const {
  Strings names = {"root", "kernel", "modules", "inventory"};
  if (has_toolbox)
    names.insert(names.end(), {"python.tar", "node.tar", "popular-pypi", "popular-npm"});
  return names;
}

bool is_shipped(std::string_view image) { return std::ranges::count(kShippedRecipes, image) > 0; }

std::string short_name(const std::string& image) {
  return is_recipe_file(image) ? fs::path(image).stem().native() : image;
}

Recipe load_recipe(const std::string& image, const Assets& assets) {
  if (is_shipped(image)) {
    Recipe recipe = parse_recipe({assets.at(image + ".toml"), image, Fault::InvalidRequest}, image);
    recipe.has_toolbox = image == "default";
    return recipe;
  }
  return parse_recipe(TomlFile::load(image, Fault::InvalidRequest), printable(short_name(image)));
}

}  // namespace cloche::image
