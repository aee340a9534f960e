#include "store/tree.h"

#include "base/error.h"
#include "base/process.h"
#include "store/host_command.h"

namespace cloche::store {
namespace {

constexpr Duration kLongestUnpacking = 30min;
constexpr uint64_t kRoomToLeave = 256 * kMiB;

// Makes folders removable, and clears set-uid bits. Returns the tree's size on disk.
uint64_t normalize_permissions(const fs::path& tree) {
  uint64_t bytes = 0;
  const auto normalize = [&](const fs::path& path) {
    struct stat status{};
    check(lstat(path.c_str(), &status), "read ", path);
    bytes += status.st_blocks * 512;
    const mode_t mode = S_ISDIR(status.st_mode) || (status.st_mode & S_IXUSR) != 0 ? 0755 : 0644;
    if (!S_ISLNK(status.st_mode) && (status.st_mode & ALLPERMS) != mode)
      check(chmod(path.c_str(), mode), "protect ", path);
  };
  if (fs::is_symlink(tree)) fail(Fault::BuildFailed, "the image is damaged; build it again");
  normalize(tree);
  for (const fs::path& path : fs::recursive_directory_iterator(tree)) normalize(path);
  return bytes;
}

Task<> until_out_of_time_or_space(const Store& cache) {
  const auto deadline = Clock::now() + kLongestUnpacking;
  while (Clock::now() < deadline && cache.free_bytes() > kRoomToLeave) co_await sleep_for(50ms);
}

// An imported image is not trusted, so the program that reads it can write nowhere else.
Task<uint64_t> extract(const Store& cache, int file, fs::path tree) {
  const fs::path program = require_program("fsck.erofs", "erofs-utils");
  require_program("bwrap", "bubblewrap");
  Filter filter{.program = "bwrap", .input = file};
  Argv& argv = filter.arguments = {"--unshare-all",
                                   "--unshare-user",
                                   "--die-with-parent",
                                   "--clearenv",
                                   "--cap-drop",
                                   "ALL",
                                   "--proc",
                                   "/proc",
                                   "--bind",
                                   tree.parent_path(),
                                   "/out"};
  for (const char* path : {"/usr", "/lib", "/lib64"})
    argv.insert(argv.end(), {"--ro-bind-try", path, path});
  argv.insert(argv.end(),
              {"--ro-bind", program, "/fsck", "/fsck", "--no-preserve-owner", "--preserve-perms",
               cat("--extract=/out/", tree.filename()), path_of(0)});
  std::optional<std::string> problem = "it takes too much room or time";
  co_await either(assign(problem, run_for_error(filter)), until_out_of_time_or_space(cache));
  if (problem) {
    fail(Fault::BuildFailed, "the image could not be unpacked (", *problem,
         "); make room on the cache's disk, or use a backend that is a VM");
  }
  uint64_t bytes = 0;
  co_await off_thread([&] { bytes = normalize_permissions(tree); });
  co_return bytes;
}

}  // namespace

Task<Entry> unpack(Store& cache, const Entry& entry, std::string name, Progress progress) {
  Key key{.kind = "tree", .inputs = entry.id() + name};
  if (auto tree = cache.find(key)) co_return std::move(*tree);
  key.label = Entry::label_of(entry.path());
  const std::function<Task<uint64_t>(fs::path)> fill = [&](fs::path tree) {
    progress("unpacking once: " + key.label);
    return extract(cache, entry.file(name), std::move(tree));
  };
  co_return co_await cache.obtain_tree(key, fill);
}

}  // namespace cloche::store
