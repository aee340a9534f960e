// Every image that a request can name: a recipe's, which is cached, or one that the user keeps.
#pragma once

#include "image/builder.h"
#include "image/release.h"
#include "store/shared_cache.h"

namespace cloche::image {

// The name of an image that one key of a server has made is followed by this, and a hash.
inline constexpr char kKeyMark = '#';
inline bool belongs_to_a_key(std::string_view name) {
  return !is_recipe_file(name) && name.find(kKeyMark) != std::string_view::npos;
}

// An image with this file is another image's system, and on top of it the files that a session has
// changed, as guest/files/saved_files.h has them. They are written into each sandbox as it boots.
inline constexpr const char* kChanges = "changes-1";
inline bool has_changes(const store::Entry& image) { return image.files().contains(kChanges); }

class Library {
 public:
  struct Item {
    std::string name, origin;
    std::optional<uint64_t> bytes;  // Nothing if it has not been built.
    fs::path folder;
  };

  // `assets` must outlive it. `helper` is the open cloche-jail program.
  Library(store::Settings settings, const Assets& assets, int helper, Progress progress);
  Library(const Library&) = delete;

  // Changes when the name comes to mean another image. Throws InvalidRequest if it means none.
  [[nodiscard]] std::string identity_of(const std::string& name);
  [[nodiscard]] std::optional<store::Entry> find(const std::string& name);
  // `before_slow_work` is called before a build or a download, and may throw to prevent it.
  Task<store::Entry> obtain(std::string name, std::function<Task<>()> before_slow_work = {},
                            std::string architecture = own_architecture());

  // Throws InvalidRequest unless an image can be kept under this name.
  static void check_name(const std::string& name);
  // Replaces any image of that name.
  Task<> keep(std::string name, std::string origin, store::Files files);
  // The same for files of which some are those of `base`.
  Task<> keep(std::string name, std::string origin, store::Files files, store::Entry base);
  // Builds the image only if there is none of that name, once for all who ask.
  Task<> keep_if_missing(std::string name, std::string origin, store::Build build);
  void remove(const std::string& name);
  [[nodiscard]] std::vector<Item> list();

  [[nodiscard]] Release release_for(const std::string& architecture) const;
  [[nodiscard]] bool is_offline() const { return settings_.offline; }
  store::Store& cache() { return cache_; }
  store::SharedCache& shared() { return shared_; }

 private:
  // Null if the user has never kept an image, unless it is `needed`.
  store::Store* kept(bool needed = false);
  bool names_recipe(const std::string& name);
  Recipe recipe_named(const std::string& name);
  store::Entry kept_image(const std::string& name);
  Task<store::Files> make(const Recipe& recipe, const std::string& architecture);

  store::Settings settings_;
  const Assets& assets_;
  Progress progress_;
  store::Store cache_;
  std::optional<store::Store> kept_;
  store::SharedCache shared_;
  Builder builder_;
  std::map<std::string, Recipe> shipped_;
};

}  // namespace cloche::image
