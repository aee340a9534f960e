#include "server/core/own_images.h"

#include <fnmatch.h>

#include "base/hash.h"
#include "image/reference.h"

namespace cloche::server {

OwnImages::OwnImages(Engine& engine, const Caller& caller)
    : engine_(engine),
      caller_(caller),
      suffix_(caller.is_owner ? ""
                              : image::kKeyMark + digest_of(caller.tenant.name).substr(0, 16)) {}

bool OwnImages::has(std::string_view name) const {
  const std::string kept = kept_name(name);
  return !image::is_recipe(kept) && engine_.library().find(kept);
}

std::vector<image::Library::Item> OwnImages::list() const {
  auto items = engine_.library().list();
  std::erase_if(items, [&](const auto& item) {
    return image::is_shipped(item.name) || !item.name.ends_with(suffix_);
  });
  for (auto& item : items) item.name.resize(item.name.size() - suffix_.size());
  return items;
}

void OwnImages::remove(const std::string& name) const {
  if (std::ranges::count(list(), name, &image::Library::Item::name) == 0)
    fail(Fault::NotFound, "this key has no image ", quote(name), "; check the name");
  engine_.library().remove(kept_name(name));
}

void OwnImages::check_pull(const std::string& reference) const {
  const std::string name = image::full_reference(reference);
  const auto allows = [&](const std::string& pattern) {
    return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  };
  if (caller_.is_owner || std::ranges::any_of(caller_.ceilings.allowed_pulls, allows)) return;
  refuse("pulling ", name, " is forbidden here; have it added to the setting allowed_pulls");
}

Task<> OwnImages::pull_if_missing(std::string kept_name, Progress progress) const {
  if (!kept_name.ends_with(suffix_)) co_return;
  const std::string reference = kept_name.substr(0, kept_name.size() - suffix_.size());
  if (has(reference)) co_return;
  const store::Build build = [&]() -> Task<store::Files> {
    store::Files files = co_await engine_.importer().pull(reference, room_mb(reference), progress);
    check_room(reference, files);
    co_return files;
  };
  co_await engine_.library().keep_if_missing(kept_name, "pulled by " + caller_.tenant.name, build);
}

int64_t OwnImages::used_mb(std::string_view except, const store::Files& more) const {
  std::map<std::pair<dev_t, ino_t>, int64_t> sizes;
  for (const auto& item : list()) {
    std::error_code gone;
    if (item.name == except) continue;
    for (const fs::path& path : fs::directory_iterator(item.folder, gone)) {
      if (struct stat file{}; stat(path.c_str(), &file) == 0)
        sizes[{file.st_dev, file.st_ino}] = file.st_blocks * 512;
    }
  }
  for (const auto& [name, fd] : more) {
    const struct stat file = cloche::status_of(fd.get());
    sizes.try_emplace({file.st_dev, file.st_ino}, file.st_size);
  }
  int64_t bytes = 0;
  for (const auto& [file, size] : sizes) bytes += size;
  return bytes / int64_t{kMiB};
}

int64_t OwnImages::room_mb(std::string_view name) const {
  if (caller_.is_owner) return 0;
  const int64_t most_mb = caller_.tenant.quota.max_image_mb;
  const int64_t used = used_mb(name, {});
  if (used < most_mb) return most_mb - used;
  fail(Fault::TooLarge, "this key's images take ", used, " of its ", most_mb,
       " MB (max_image_mb); remove some");
}

void OwnImages::check_room(std::string_view name, const store::Files& image) const {
  const int64_t size_mb = used_mb(name, image) - used_mb(name, {});
  if (const int64_t room = room_mb(name); room > 0 && size_mb > room) {
    fail(Fault::TooLarge, "the image takes ", size_mb, " MB, and this key has room for ", room,
         " (max_image_mb); remove other images, or make a smaller one");
  }
}

Task<> OwnImages::keep_on(store::Entry base, std::string name, store::Files more) const {
  more.merge(files_to_keep(base, image::Recipe().files()));
  check_room(name, more);
  co_await engine_.library().keep(kept_name(name), origin(), std::move(more), std::move(base));
}

std::string OwnImages::origin() const {
  return caller_.is_owner ? "committed" : "committed by " + caller_.tenant.name;
}

}  // namespace cloche::server
