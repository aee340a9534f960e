// The kept images that one caller has committed or pulled.
//
// The server's own user has the images of `cloche image list`. A key's images are among those too,
// under names that end in # and a hash of the key's name, and no other key can name them.
#pragma once

#include "sandbox/engine.h"
#include "server/core/access.h"

namespace cloche::server {

class OwnImages {
 public:
  OwnImages(Engine& engine, const Caller& caller);

  [[nodiscard]] std::string kept_name(std::string_view name) const { return cat(name, suffix_); }
  [[nodiscard]] bool has(std::string_view name) const;
  // By the names that the caller knows.
  [[nodiscard]] std::vector<image::Library::Item> list() const;
  // Throws NotFound.
  void remove(const std::string& name) const;

  // Throws InvalidRequest unless the operator lets the caller pull it.
  void check_pull(const std::string& reference) const;
  // `kept_name` is that of a reference. It does nothing for one that the operator has listed.
  Task<> pull_if_missing(std::string kept_name, Progress progress) const;
  // How large the image `name` may be, with 0 for no limit. Throws TooLarge if there is no room.
  [[nodiscard]] int64_t room_mb(std::string_view name) const;
  // Throws TooLarge if the image no longer fits, as when another was made meanwhile.
  void check_room(std::string_view name, const store::Files& image) const;
  // Keeps `base`, without any changes that it has, together with `more`, which has the new ones.
  Task<> keep_on(store::Entry base, std::string name, store::Files more) const;
  [[nodiscard]] std::string origin() const;

 private:
  // A file that several images share counts once.
  [[nodiscard]] int64_t used_mb(std::string_view except, const store::Files& more) const;

  Engine& engine_;
  const Caller& caller_;
  std::string suffix_;
};

}  // namespace cloche::server
