#include "backend/common/installed.h"

#include <algorithm>

#include "base/error.h"
#include "store/host_command.h"

namespace cloche::backend {

Task<Installed> Installed::at(fs::path path, const store::Store& cache) {
  Installed found{.program = fs::canonical(path)};
  const struct stat file = status_of(open_file(found.program, O_PATH).get());
  found.identity = cat(found.program, ' ', file.st_size, ' ', file.st_mtime);
  found.version_output = cache.recall(found.identity);
  if (!found.version_output.empty()) co_return found;

  const Fd output = memory_file("version");
  const store::Filter version_command{found.program, {"--version"}, -1, output.get()};
  std::optional<std::string> failure = "it gave no answer";
  co_await within(30s, assign(failure, store::run_for_error(version_command)));
  if (failure) {
    fail(Fault::MissingDependency, quote(found.program.native()), " does not start (", *failure,
         "); install it again, or name another in the settings");
  }
  found.version_output = read_at(output.get(), 0, kKiB);
  cache.remember(found.identity, found.version_output);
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
  const auto parts = split(field(version_output, key), '.');
  if (parts.size() < 2) return std::nullopt;
  const auto major = parse_number<int>(parts[0]);
  const auto minor = parse_number<int>(parts[1]);
  return major && minor ? std::optional(std::pair(*major, *minor)) : std::nullopt;
}

}  // namespace cloche::backend
