// Every image that a request can name: a recipe's, which is cached, or one that the user keeps.
#pragma once

#include "image/builder.h"
#include "image/release.h"
#include "image/shared_cache.h"

namespace cloche::image {

class Library {
 public:
  struct Item {
    std::string name, origin;
    std::optional<uint64_t> bytes;  // Nothing if it has not been built.
    fs::path folder;
  };

  // `assets` must outlive it. `helper` is the open cloche-jail program.
  Library(Settings settings, const Assets& assets, int helper, Progress progress);
  Library(const Library&) = delete;

  // Changes when the name comes to mean another image. Throws InvalidRequest if it means none.
  [[nodiscard]] std::string identity_of(const std::string& name);
  [[nodiscard]] std::optional<Entry> find(const std::string& name);
  // `before_slow_work` may throw, to prevent that.
  Task<Entry> obtain(std::string name, std::function<Task<>()> before_slow_work = {},
                     std::string architecture = own_architecture());

  // Throws InvalidRequest unless an image can be kept under it.
  static void check_name(const std::string& name);
  Task<> keep(std::string name, std::string origin, Files files);
  void remove(const std::string& name);
  [[nodiscard]] std::vector<Item> list();

  [[nodiscard]] Release release_for(const std::string& architecture) const;
  [[nodiscard]] const Settings& settings() const { return settings_; }
  Store& cache() { return cache_; }
  SharedCache& shared() { return shared_; }

 private:
  // Null if the user has never kept an image, unless it is `needed`.
  Store* kept(bool needed = false);
  Entry kept_image(const std::string& name);
  Task<Files> make(const Recipe& recipe, const std::string& architecture);

  Settings settings_;
  const Assets& assets_;
  Progress progress_;
  Store cache_;
  std::optional<Store> kept_;
  SharedCache shared_;
  Builder builder_;
};

}  // namespace cloche::image
