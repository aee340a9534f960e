#include "image/library.h"

#include <algorithm>

namespace cloche::image {
namespace {

store::Key key_to_keep(const std::string& name, std::string_view origin = "") {
  return {"image", name, cat(name, ' ', origin)};
}

}  // namespace

Library::Library(store::Settings settings, const Assets& assets, int helper, Progress progress)
    : settings_(std::move(settings)),
      assets_(assets),
      progress_(std::move(progress)),
      cache_(settings_.cache_dir, settings_.cache_max_mb * kMiB, progress_),
      shared_(cache_, settings_, progress_),
      builder_(cache_, assets, helper, progress_) {}

store::Store* Library::kept(bool needed) {
  std::error_code unreadable;
  if (!kept_ && (needed || fs::exists(settings_.data_dir, unreadable)))
    kept_.emplace(settings_.data_dir, UINT64_MAX, progress_, "DATA");
  return kept_ ? &*kept_ : nullptr;
}

store::Entry Library::kept_image(const std::string& name) {
  if (auto entry = find(name)) return std::move(*entry);
  if (kept() != nullptr && fs::exists(kept()->root() / key_to_keep(name).name()))
    fail(Fault::InvalidRequest, "the image ", quote(name), " is damaged; build or import it again");
  fail(Fault::InvalidRequest, "there is no image named ", quote(name),
       "; give one from `cloche image list`, or the path of a recipe that ends in .toml");
}

// A shipped recipe cannot change, so it is parsed once.
Recipe Library::recipe_named(const std::string& name) {
  if (!is_shipped(name)) return load_recipe(name, assets_);
  if (!shipped_.contains(name)) shipped_[name] = load_recipe(name, assets_);
  return shipped_[name];
}

// An image may have been kept under a name before a shipped recipe took that name.
bool Library::names_recipe(const std::string& name) {
  const bool is_kept = is_shipped(name) && name != "default" && kept() != nullptr &&
                       fs::exists(kept()->root() / key_to_keep(name).name());
  return is_recipe(name) && !is_kept;
}

std::string Library::identity_of(const std::string& name) {
  if (is_shipped(name) && names_recipe(name)) return name;
  return names_recipe(name) ? builder_.key_of(load_recipe(name, assets_)).inputs
                            : kept_image(name).id();
}

std::optional<store::Entry> Library::find(const std::string& name) {
  if (names_recipe(name)) return cache_.find(builder_.key_of(load_recipe(name, assets_)));
  return kept() != nullptr ? kept()->find(key_to_keep(name)) : std::nullopt;
}

Task<store::Entry> Library::obtain(std::string name, std::function<Task<>()> before_slow_work,
                                   std::string architecture) {
  if (!names_recipe(name)) co_return kept_image(name);
  const Recipe recipe = recipe_named(name);
  const store::Build build = [&]() -> Task<store::Files> {
    if (settings_.offline) {
      fail(Fault::AssetNotFound, "the image ", quote(recipe.name),
           " is not in the cache, and `offline` is set; run `cloche prefetch",
           recipe.has_toolbox ? "`" : "` with that --image", " once without it");
    }
    if (before_slow_work) co_await before_slow_work();
    co_return co_await make(recipe, architecture);
  };
  co_return co_await shared_.obtain(builder_.key_of(recipe, architecture), recipe.files(), build);
}

Task<store::Files> Library::make(const Recipe& recipe, const std::string& architecture) {
  if (recipe.has_toolbox && !settings_.asset_url.empty()) {
    const Release release = release_for(architecture);
    co_return co_await download_release(release, settings_, cache_, progress_);
  }
  if (architecture == own_architecture()) co_return co_await builder_.build(recipe);
  fail(Fault::InvalidRequest, "an image for ", architecture, " cannot be built on ",
       own_architecture(), "; set CLOCHE_ASSET_URL to download the default one, or prefetch on a ",
       "host of that kind");
}

Release Library::release_for(const std::string& architecture) const {
  const Recipe recipe = load_recipe("default", assets_);
  return {builder_.key_of(recipe, architecture), recipe.files(), architecture};
}

void Library::check_name(const std::string& name) {
  if (is_shipped(name)) {
    fail(Fault::InvalidRequest, quote(name),
         " is an image that comes with Cloche; choose another name");
  }
  if (name.empty() || name.size() > 64 || !is_made_of(name.substr(0, 1), "") ||
      !is_made_of(name, "-_.") || is_recipe(name)) {
    fail(Fault::InvalidRequest, "an image cannot be named ", quote(name),
         "; give a name of up to 64 letters, digits and -_.");
  }
}

Task<> Library::keep(std::string name, std::string origin, store::Files files) {
  co_await kept(true)->put(key_to_keep(name, origin), std::move(files));
}

Task<> Library::keep(std::string name, std::string origin, store::Files files, store::Entry base) {
  co_await kept(true)->put(key_to_keep(name, origin), std::move(files), std::move(base));
}

Task<> Library::keep_if_missing(std::string name, std::string origin, store::Build build) {
  co_await kept(true)->obtain(key_to_keep(name, origin), std::move(build));
}

void Library::remove(const std::string& name) {
  const bool existed = names_recipe(name)
                           ? cache_.erase(builder_.key_of(load_recipe(name, assets_)))
                           : kept() != nullptr && kept()->erase(key_to_keep(name));
  if (!existed)
    fail(Fault::InvalidRequest, "there is no image ", quote(name),
         " here; see `cloche image list`");
}

std::vector<Library::Item> Library::list() {
  std::vector<Item> items;
  const auto cached = cache_.list();
  for (const auto name : kShippedRecipes) {
    const Recipe recipe = load_recipe(std::string(name), assets_);
    Item& item =
        items.emplace_back(Item{recipe.name, "comes with Cloche: Debian " + recipe.release});
    const std::string wanted = builder_.key_of(recipe).name();
    for (const store::Listing& entry : cached) {
      if (cat(entry.kind, '/', entry.name) != wanted) continue;
      item.bytes = entry.bytes;
      item.folder = cache_.root() / wanted;
    }
  }
  for (const store::Listing& entry :
       kept() != nullptr ? kept()->list() : std::vector<store::Listing>()) {
    const size_t space = entry.label.find(' ');
    const fs::path folder = kept()->root() / entry.kind / entry.name;
    if (space != std::string::npos) {
      items.push_back(
          {entry.label.substr(0, space), entry.label.substr(space + 1), entry.bytes, folder});
    } else {
      const auto remedy = cat("build or import it again, or delete ", quote(folder.native()));
      items.push_back({"?", "damaged, and its name is lost; " + remedy, entry.bytes, folder});
    }
  }
  std::ranges::sort(items.begin() + kShippedRecipes.size(), items.end(), {}, &Item::name);
  return items;
}

}  // namespace cloche::image
