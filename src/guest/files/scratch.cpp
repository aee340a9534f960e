#include "guest/files/scratch.h"

#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "guest/files/mount.h"
#include "guest/files/private_paths.h"
#include "wire/messages.h"

namespace cloche::guest {
namespace {

constexpr uint64_t kSpareBlocks = 4;  // For a file's last bytes, its name and its extents.

void chown_to_user(const fs::path& path) {
  check(lchown(path.c_str(), wire::kUser, wire::kUser), "hand over ", path);
}

struct statvfs measure_scratch() {
  struct statvfs space{};
  check(statvfs(private_path(wire::kScratch).c_str(), &space), "measure the scratch disk");
  return space;
}

}  // namespace

const std::vector<std::string>& empty_work_folders() {
  static const auto folders = [] {
    std::vector<std::string> empty;
    for (const auto folder : wire::kWorkFolders) {
      if (fs::is_directory(fs::symlink_status(folder)) && fs::is_empty(folder))
        empty.emplace_back(folder);
    }
    return empty;
  }();
  return folders;
}

void mount_scratch_folders() {
  const fs::path root = wire::kScratch;
  fs::permissions(root, fs::perms::owner_all);

  std::error_code error;
  fs::copy(wire::kHome, root / "home",
           fs::copy_options::recursive | fs::copy_options::copy_symlinks, error);
  if (error) {
    fail(Fault::GuestFailure, "cannot copy the image's ", wire::kHome, " (", error.message(),
         "); if it is large, raise disk_mb, or set root");
  }
  chown_to_user(root / "home");
  for (const auto& entry : fs::recursive_directory_iterator(root / "home")) chown_to_user(entry);
  mount_at(wire::kHome, "", MS_BIND, "", root / "home");

  for (const fs::path target : empty_work_folders()) {
    fs::create_directory(root / target.filename());
    chown_to_user(root / target.filename());
    mount_at(target, "", MS_BIND, "", root / target.filename());
  }
  for (const auto& [name, target] : {std::pair{"tmp", "/tmp"}, {"var-tmp", "/var/tmp"}}) {
    fs::create_directory(root / name);
    fs::permissions(root / name, fs::perms::all | fs::perms::sticky_bit);
    mount_at(target, "", MS_BIND, "", root / name);
  }
}

Fd private_scratch_file() {
  return open_file(private_path(wire::kScratch), O_TMPFILE | O_RDWR, 0600);
}

Scratch::Scratch() {
  const Fd root = open_file(wire::kScratch, O_RDONLY);
  const dev_t number = status_of(root.get()).st_dev;
  device_ = cat(major(number), ':', minor(number));
  const auto name = fs::read_symlink("/sys/dev/block/" + device_).filename();
  reserve_ = private_path("/sys/fs/ext4") / name / "reserved_clusters";
}

void Scratch::limit_to(uint64_t megabytes) {
  const struct statvfs space = measure_scratch();
  if (free_blocks_ == 0) free_blocks_ = space.f_bfree;
  const uint64_t wanted = megabytes * kMiB / space.f_frsize;
  if (wanted > free_blocks_) fail(Fault::GuestFailure, "the scratch disk is too small");
  write_file(reserve_, cat(free_blocks_ - wanted));
}

void Scratch::make_room(uint64_t bytes) const {
  const struct statvfs space = measure_scratch();
  const uint64_t wanted = (bytes / space.f_frsize) + kSpareBlocks;
  if (space.f_bavail < wanted)
    write_file(reserve_, cat(space.f_bfree - std::min(wanted, space.f_bfree)));
}

DiskErrors::DiskErrors() : log_(open_file("/dev/kmsg", O_RDONLY | O_NONBLOCK)) {
  lseek(log_.get(), 0, SEEK_END);
}

void DiskErrors::check() const {
  std::string record(8 * kKiB, '\0');
  // EPIPE says that records were overwritten.
  for (ssize_t size = 0; size >= 0 || errno == EPIPE;) {
    size = read(log_.get(), record.data(), record.size());
    const std::string_view text(record.data(), std::max<ssize_t>(size, 0));
    const size_t message = text.find(';') + 1;
    if (!text.substr(message).starts_with("I/O error, dev vd")) continue;
    fail(Fault::GuestFailure, "the host failed to store or read the sandbox's files; ",
         "check that the cache's disk has room");
  }
}

}  // namespace cloche::guest
