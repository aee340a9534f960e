#include "guest/judge/file_baseline.h"

#include <unistd.h>

#include <set>

#include "base/error.h"
#include "guest/files/private_paths.h"
#include "guest/files/scratch.h"
#include "wire/pattern.h"

namespace cloche::guest {
namespace {

auto traits_of(const struct stat& file) {
  return std::tie(file.st_mode, file.st_ino, file.st_size, file.st_mtim.tv_sec,
                  file.st_mtim.tv_nsec, file.st_ctim.tv_sec, file.st_ctim.tv_nsec);
}

void append_part(int from, uint64_t offset, uint64_t size, int to) {
  for (uint64_t done = 0; done < size; done += kChunk)
    write_all(to, read_at(from, offset + done, std::min(size - done, kChunk)), "a case's file");
}

// File times are coarse. A recent one is set back, or a write just after this might not change it.
void settle(const fs::path& path, struct stat& status) {
  timespec modified = status.st_mtim;
  modified.tv_sec = std::min(modified.tv_sec, std::time(nullptr) - 2);
  const std::array times = {modified, modified};
  utimensat(AT_FDCWD, path.c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
  check(lstat(path.c_str(), &status), "look at ", path);
}

}  // namespace

FileBaseline::FileBaseline() {
  const fs::path store = private_path(wire::kScratch) / "baseline";
  contents_ = open_file(store, O_RDWR | O_CREAT | O_EXCL, 0600);
  fs::remove(store);
  for (const std::string_view folder : wire::writable_folders()) {
    const bool is_read_only = std::ranges::count(wire::kWorkFolders, folder) >
                              std::ranges::count(empty_work_folders(), folder);
    if (is_read_only || !fs::is_directory(folder)) continue;
    record(folder);
    for (const fs::path& path : fs::recursive_directory_iterator(folder)) record(path);
  }
}

void FileBaseline::record(const fs::path& path) {
  Entry& entry = entries_[path];
  check(lstat(path.c_str(), &entry.status), "look at ", path);
  settle(path, entry.status);
  if (S_ISLNK(entry.status.st_mode)) entry.link_target = fs::read_symlink(path);
  if (!S_ISREG(entry.status.st_mode)) return;
  entry.offset = lseek(contents_.get(), 0, SEEK_CUR);
  append_part(open_file(path, O_RDONLY).get(), 0, entry.status.st_size, contents_.get());
}

void FileBaseline::restore() {
  std::set<fs::path> touched;
  for (const auto& [path, entry] : entries_) {
    struct stat now{};
    if (lstat(path.c_str(), &now) == 0 && traits_of(now) == traits_of(entry.status)) continue;
    touched.insert(path);
    if (S_ISDIR(now.st_mode) && S_ISDIR(entry.status.st_mode)) {
      remove_new_names(path);
    } else {
      recreate(path, entry);
      touched.insert(path.parent_path());
    }
  }
  for (const fs::path& path : touched) {
    struct stat& status = entries_.at(path).status;
    if (!S_ISLNK(status.st_mode)) chmod(path.c_str(), status.st_mode);
    settle(path, status);
  }
}

void FileBaseline::remove_new_names(const fs::path& folder) const {
  const std::vector<fs::path> paths(fs::directory_iterator(folder), {});
  for (const fs::path& path : paths) {
    if (!entries_.contains(path)) fs::remove_all(path);
  }
}

void FileBaseline::recreate(const fs::path& path, const Entry& entry) const {
  const struct stat& status = entry.status;
  fs::remove_all(path);
  if (S_ISDIR(status.st_mode)) {
    fs::create_directory(path);
  } else if (S_ISLNK(status.st_mode)) {
    fs::create_symlink(entry.link_target, path);
  } else {
    const Fd file = open_file(path, O_WRONLY | O_CREAT | O_EXCL);
    append_part(contents_.get(), entry.offset, status.st_size, file.get());
  }
  check(lchown(path.c_str(), status.st_uid, status.st_gid), "hand over ", path);
}

}  // namespace cloche::guest
