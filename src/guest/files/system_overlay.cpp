#include "guest/files/system_overlay.h"

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "guest/files/mount.h"
#include "guest/files/package_layers.h"
#include "guest/files/private_paths.h"
#include "guest/files/scratch.h"
#include "guest/platform/boot.h"

namespace cloche::guest {
namespace {

constexpr const char* kNewRoot = "/run/system";
constexpr const char* kOldRoot = "/run/.agent";

void cover(const fs::path& folder) { mount_at(folder, "tmpfs", MS_RDONLY, "mode=555"); }

// Mounts a file or a folder of the old root at the same path in the new one, if there is one.
void carry_over(const fs::path& path, bool is_read_only = false) {
  const fs::path source = private_path(path);
  if (!fs::exists(source)) return;
  if (fs::is_directory(source)) fs::create_directories(path);
  if (!fs::exists(path)) write_file(path, "");
  check(mount(source.c_str(), path.c_str(), "", MS_BIND, ""), "mount ", path);
  if (!is_read_only) return;
  constexpr unsigned long kFlags = MS_BIND | MS_REMOUNT | MS_RDONLY | MS_NOSUID | MS_NODEV;
  check(mount("", path.c_str(), "", kFlags, ""), "protect ", path);
}

void pivot_to_overlay(std::string_view more_options) {
  const fs::path scratch = wire::kScratch;
  for (const char* name : {"upper", "work"}) fs::create_directory(scratch / name);
  const std::string options =
      cat("lowerdir=/,upperdir=", scratch / "upper", ",workdir=", scratch / "work", more_options);
  mount_at(kNewRoot, "overlay", MS_NODEV, options.c_str(), "overlay");
  const std::string old_root = cat(kNewRoot, kOldRoot);
  fs::create_directories(old_root);
  check(syscall(SYS_pivot_root, kNewRoot, old_root.c_str()), "enter the overlay");
  fs::current_path(kOldRoot);
  cover(kOldRoot);
}

void mount_devices() {
  mount_at("/dev", "tmpfs", MS_NOEXEC, "mode=755,size=1m");
  for (const char* name :
       {"null", "zero", "full", "random", "urandom", "tty", "pts", "shm", "mqueue"})
    carry_over(fs::path("/dev") / name);
  fs::create_symlink("pts/ptmx", "/dev/ptmx");
  link_descriptors();
}

// The cgroups are left out, since clone3 can move a child into one even through a read-only mount.
void mount_kernel_files() {
  carry_over("/proc");
  for (const char* path : {"/sys", "/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus",
                           "/proc/fs", "/proc/acpi", "/proc/scsi"})
    carry_over(path, true);
  // gVisor lets any process of the same uid open what the agent has open.
  for (const char* folder : {"/proc/1/fd", "/proc/1/task"}) cover(folder);
}

// Both kernels let one process trace or limit another only if a single uid and gid match all of the
// other's. No process can match two gids.
void protect_agent() {
  check(setresgid(0, 0, wire::kUser), "protect the agent");
  check(prctl(PR_SET_DUMPABLE, 0), "protect the agent");
}

}  // namespace

void mount_system_overlay(std::string_view options) {
  const auto& work_folders = empty_work_folders();
  pivot_to_overlay(options);
  mount_devices();
  mount_kernel_files();
  carry_over("/run/cloche");
  // gVisor's layer is mounted before the agent starts.
  for (const auto registry : {wire::Registry::PyPi, wire::Registry::Npm}) {
    const fs::path layer = layer_path(registry);
    struct stat folder{};
    struct stat image{};
    if (lstat(private_path(layer).c_str(), &folder) == 0 && stat(".", &image) == 0 &&
        folder.st_dev != image.st_dev)
      carry_over(layer);
  }
  for (const auto& folder : work_folders)
    check(chown(folder.c_str(), wire::kUser, wire::kUser), "hand over ", folder);
  for (const char* folder : {"/tmp", "/var/tmp", "/run/lock"}) {
    fs::create_directories(folder);
    fs::permissions(folder, fs::perms::all | fs::perms::sticky_bit);
  }
  protect_agent();
}

// Linux moves a folder of the image by noting where it was. gVisor copies all that it holds.
OverlayChanges find_overlay_changes() {
  const fs::path upper = private_path(wire::kScratch) / "upper";
  OverlayChanges changes;
  for (const auto& entry : fs::recursive_directory_iterator(upper)) {
    const fs::path path = entry.path().native().substr(upper.native().size());
    changes.paths.insert(path);
    if (lgetxattr(entry.path().c_str(), "trusted.overlay.redirect", nullptr, 0) > 0)
      changes.moved_folders.insert(path);
  }
  return changes;
}

}  // namespace cloche::guest
