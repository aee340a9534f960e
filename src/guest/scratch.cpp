#include "guest/scratch.h"

#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "guest/mount.h"
#include "wire/messages.h"

namespace cloche::guest {
namespace {

constexpr uint64_t kSpareBlocks = 4;  // For a file's last bytes, its name and its extents.

void give_to_user(const fs::path& path) {
  check(lchown(path.c_str(), wire::kUser, wire::kUser), "hand over ", path);
}

}  // namespace

void share_out_scratch() {
  const fs::path root = wire::kScratch;
  fs::permissions(root, fs::perms::owner_all);

  fs::copy(wire::kHome, root / "home",
           fs::copy_options::recursive | fs::copy_options::copy_symlinks);
  give_to_user(root / "home");
  for (const auto& entry : fs::recursive_directory_iterator(root / "home")) give_to_user(entry);
  mount_at(wire::kHome, "", MS_BIND, "", root / "home");

  for (const auto& [name, target] : {std::pair{"tmp", "/tmp"}, {"var-tmp", "/var/tmp"}}) {
    fs::create_directory(root / name);
    fs::permissions(root / name, fs::perms::all | fs::perms::sticky_bit);
    mount_at(target, "", MS_BIND, "", root / name);
  }
}

Fd private_scratch_file() { return open_file(wire::kScratch, O_TMPFILE | O_RDWR, 0600); }

Scratch::Scratch() {
  const Fd root = open_file(wire::kScratch, O_RDONLY);
  const dev_t number = status_of(root.get()).st_dev;
  device_ = cat(major(number), ':', minor(number));
  const auto name = fs::read_symlink("/sys/dev/block/" + device_).filename();
  reserve_ = "/sys/fs/ext4" / name / "reserved_clusters";
  struct statvfs space{};
  check(fstatvfs(root.get(), &space), "measure the scratch disk");
  block_size_ = space.f_frsize;
  free_blocks_ = space.f_bfree;
}

void Scratch::limit_to(uint64_t megabytes) const {
  const uint64_t wanted = megabytes * kMiB / block_size_;
  if (wanted > free_blocks_) fail(Fault::GuestFailure, "the scratch disk is too small");
  write_file(reserve_, cat(free_blocks_ - wanted));
}

void Scratch::make_room(uint64_t bytes) const {
  struct statvfs space{};
  check(statvfs(wire::kScratch, &space), "measure the scratch disk");
  const uint64_t wanted = (bytes / block_size_) + kSpareBlocks;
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
