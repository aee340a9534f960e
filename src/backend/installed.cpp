#include "backend/installed.h"

#include <algorithm>

#include "base/error.h"
#include "image/chore.h"

namespace cloche::backend {

Task<Installed> Installed::at(fs::path path, const image::Store& cache) {
  Installed found{.program = fs::canonical(path)};
  const struct stat file = status_of(open_file(found.program, O_PATH).get());
  found.identity = cat(found.program, ' ', file.st_size, ' ', file.st_mtime);
  found.banner = cache.recall(found.identity);
  if (!found.banner.empty()) co_return found;

  const Fd output = memory_file("version");
  const image::Filter question{found.program, {"--version"}, -1, output.get()};
  std::optional<std::string> failure = "it gave no answer";
  co_await within(30s, assign(failure, image::failure_of(question)));
  if (failure) {
    fail(Fault::MissingDependency, quote(found.program.native()), " does not start (", *failure,
         "); install it again, or name another in the settings");
  }
  found.banner = read_at(output.get(), 0, kKiB);
  cache.remember(found.identity, found.banner);
  co_return found;
}

std::vector<std::string> Installed::paths() const {
  std::vector<std::string> all = {program, "/usr/lib", "/usr/lib64",
                                  "/lib",  "/lib64",   "/etc/ld.so.cache"};
  for (const char* part : {"lib", "lib64"}) {
    const std::string own = program.parent_path().parent_path() / part;
    if (std::ranges::count(all, own) == 0) all.push_back(own);
  }
  return all;
}

std::optional<std::pair<int, int>> Installed::version_after(std::string_view key) const {
  const auto parts = split(field(banner, key), '.');
  if (parts.size() < 2) return std::nullopt;
  const auto major = parse_number<int>(parts[0]);
  const auto minor = parse_number<int>(parts[1]);
  return major && minor ? std::optional(std::pair(*major, *minor)) : std::nullopt;
}

}  // namespace cloche::backend
