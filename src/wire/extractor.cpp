#include "wire/extractor.h"

#include <unistd.h>

#include <array>
#include <random>

#include "base/error.h"

namespace cloche::wire {
namespace {

Fd enter(const Fd& parent, const std::string& name, std::string_view label) {
  if (mkdirat(parent.get(), name.c_str(), 0777) < 0 && errno != EEXIST) {
    fail_system(errno, cat("write ", label));
  }
  constexpr int kFlags = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
  return Fd(check(openat(parent.get(), name.c_str(), kFlags), "write ", label));
}

}  // namespace

void Extractor::begin(const Entry& entry) {
  const auto target = place(entry);
  if (!target) return;
  label_ = quote((target->root / target->name).native());
  std::error_code reported_by_open;
  fs::create_directories(target->root, reported_by_open);
  folder_ = open_file(target->root, O_PATH | O_DIRECTORY);
  const fs::path name = target->name;
  for (const auto& part : name.parent_path()) folder_ = enter(folder_, part, label_);
  name_ = name.filename();

  if (entry.kind == EntryKind::Directory) {
    enter(folder_, name_, label_);
  } else if (entry.kind == EntryKind::Link) {
    unlinkat(folder_.get(), name_.c_str(), 0);
    check(symlinkat(entry.link_target.c_str(), folder_.get(), name_.c_str()), "write ", label_);
  } else {
    // Where the file system allows it the file has no name yet, so not even SIGKILL leaves it
    // behind.
    const mode_t mode = entry.executable ? 0777 : 0666;
    temporary_name_ = cat(kUploadPrefix, std::random_device()());
    modified_ = entry.modified;
    file_ = Fd(openat(folder_.get(), ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode));
    constexpr int kFlags = O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC;
    if (!file_)
      file_ =
          Fd(check(openat(folder_.get(), temporary_name_.c_str(), kFlags, mode), "write ", label_));
    if (const auto& old = target->replaced) {
      std::ignore =
          fchown(file_.get(), old->st_uid, old->st_gid);  // Only root may give a file away.
      fchmod(file_.get(),
             (old->st_mode & 0777U) | (entry.executable ? (old->st_mode & 0444U) >> 2U : 0));
    }
  }
}

void Extractor::content(std::string_view bytes) {
  if (file_) write_all(file_.get(), bytes, label_);
}

void Extractor::end() {
  if (!file_) return;
  const std::array<timespec, 2> times = {{{0, UTIME_OMIT}, {modified_, 0}}};
  futimens(file_.get(), times.data());
  if (status_of(file_.get()).st_nlink == 0) {
    const std::string unnamed = path_of(file_.get());
    check(linkat(AT_FDCWD, unnamed.c_str(), folder_.get(), temporary_name_.c_str(),
                 AT_SYMLINK_FOLLOW),
          "write ", label_);
  }
  check(renameat(folder_.get(), temporary_name_.c_str(), folder_.get(), name_.c_str()), "write ",
        label_);
  file_.close();
}

void Extractor::discard() {
  if (file_) unlinkat(folder_.get(), temporary_name_.c_str(), 0);
}

}  // namespace cloche::wire
