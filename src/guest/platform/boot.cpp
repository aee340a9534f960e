#include "guest/platform/boot.h"

#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <set>
#include <thread>

#include "base/clock.h"
#include "base/error.h"
#include "base/netlink.h"
#include "guest/files/mount.h"
#include "guest/files/private_paths.h"
#include "wire/messages.h"

namespace cloche::guest {
namespace {

// Devices appear some time after their drivers load. The host bounds the wait.
template <class Find>
fs::path await_device(const fs::path& folder, Find matches) {
  while (true) {
    std::error_code not_yet;
    for (const auto& device : fs::directory_iterator(folder, not_yet)) {
      fs::path node = private_path("/dev") / device.path().filename();
      if (matches(device.path()) && fs::exists(node)) return node;
    }
    std::this_thread::sleep_for(2ms);
  }
}

void load_modules() {
  const std::set<fs::path> in_order(fs::directory_iterator("/modules"), {});
  for (const auto& module : in_order) {
    if (module.native().find("vsock") != std::string::npos && boot_option("cloche_vsock").empty())
      continue;
    const Fd file = open_file(module, O_RDONLY);
    const char* options = module.native().ends_with("-loop.ko") ? "max_loop=0" : "";
    // ENODEV comes from an optional module that needs another CPU, such as a faster CRC.
    if (syscall(SYS_finit_module, file.get(), options, 0) < 0 && errno != ENODEV) {
      fail_system(errno, cat("load ", module));
    }
  }
}

void switch_root(const fs::path& disk) {
  mount_at("/image", "erofs", MS_RDONLY | MS_NODEV, "", disk);
  mount_at("/image/run", "tmpfs", MS_NODEV, "mode=755");
  fs::copy("/runners", "/image/run/cloche", fs::copy_options::recursive);
  for (const std::string path : {"/dev", "/proc", "/sys"}) {
    mount_at("/image" + path, "", MS_MOVE, "", path);
  }
  for (const char* unneeded : {"/modules", "/runners"}) fs::remove_all(unneeded);
  fs::current_path("/image");
  mount_at("/", "", MS_MOVE, "", ".");
  check(chroot("."), "enter the image");
  fs::current_path("/");
}

void mount_device_folders() {
  mount_at("/dev/shm", "tmpfs", MS_NODEV, "mode=1777,size=100%");
  mount_at("/dev/pts", "devpts", MS_NOEXEC, "gid=5,mode=620,ptmxmode=666");
  mount_at("/dev/mqueue", "mqueue", MS_NODEV | MS_NOEXEC);
  link_descriptors();
}

void tune_kernel() {
  for (const auto& [name, value] : std::initializer_list<std::pair<const char*, const char*>>{
           {"kernel/hostname", "cloche"},
           // Background work that a short-lived VM does not need.
           {"vm/compaction_proactiveness", "0"},
           {"vm/stat_interval", "60"},
           // Code should hit the request's limits first, since results name those.
           {"vm/overcommit_memory", "1"},
           {"kernel/threads-max", "1000000"},
           {"fs/file-max", "10000000"},
           {"fs/inotify/max_user_watches", "65536"},
           {"kernel/pid_max", "4194304"},
           // The usual first steps towards root in the guest.
           {"user/max_user_namespaces", "0"},
           {"kernel/modules_disabled", "1"},
           {"kernel/dmesg_restrict", "1"},
           {"kernel/kptr_restrict", "2"},
           // There is no root to ask, and a server may want port 80.
           {"net/ipv4/ip_unprivileged_port_start", "0"},
           // From here on nobody reads the console, except after a panic.
           {"kernel/printk", "1"},
       }) {
    write_file(fs::path("/proc/sys") / name, value);
  }
}

}  // namespace

std::string_view boot_option(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

void link_descriptors() {
  fs::create_symlink("/proc/self/fd", "/dev/fd");
  int fd = 0;
  for (const char* name : {"/dev/stdin", "/dev/stdout", "/dev/stderr"}) {
    fs::create_symlink(path_of(fd++), name);
  }
}

// QEMU's order of disks differs between machines, so each carries its role as a serial number.
// Firecracker picks the serial numbers itself, but keeps the order.
fs::path await_disk(std::string_view role) {
  const auto roles = split(boot_option("cloche_disks"), ',');
  const auto position = std::ranges::find(roles, role);
  return await_device("/sys/block", [&](const fs::path& disk) {
    if (position == roles.end()) return read_file_if_any(disk / "serial") == role;
    return disk.filename() == cat("vd", static_cast<char>('a' + (position - roles.begin())));
  });
}

void boot() {
  umask(022);
  mount_at("/dev", "devtmpfs", MS_NOEXEC, "mode=755");
  mount_at("/proc", "proc", MS_NODEV | MS_NOEXEC);
  mount_at("/sys", "sysfs", MS_NODEV | MS_NOEXEC);
  load_modules();
  switch_root(await_disk("root"));
  mount_at("/sys/fs/cgroup", "cgroup2", MS_NODEV | MS_NOEXEC, "favordynmods");
  mount_device_folders();
  mount_at(wire::kScratch, "ext4", MS_NODEV,
           "noinit_itable,nobarrier,no_prefetch_block_bitmaps,discard", await_disk("scratch"));
  Netlink().set_up(kLoopbackInterface);
  tune_kernel();
}

Fd open_virtio_port() {
  const auto port = await_device("/sys/class/virtio-ports", [](const fs::path& device) {
    return read_file_if_any(device / "name") == "cloche\n";
  });
  return open_file(port, O_RDWR | O_NONBLOCK);
}

}  // namespace cloche::guest
