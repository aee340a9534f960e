#include "guest/layers.h"

#include <linux/loop.h>
#include <sys/ioctl.h>

#include "guest/mount.h"
#include "guest/scratch.h"

namespace cloche::guest {

void mount_layer(wire::Registry registry, const fs::path& device) {
  const fs::path target = cat("/opt/packages/", name_of(registry));
  umount2(target.c_str(), MNT_DETACH);  // What is loaded from the last one stays in use.
  mount_at(target, "erofs", MS_RDONLY | MS_NODEV, "", device);
}

Installation::Installation(wire::Mux& mux, const wire::Install& order)
    : Job(mux, order.job), order_(order), file_(private_scratch_file()) {}

void Installation::advance(Poller& poller) {
  inlet().advance(file_.get(), poller);
  if (file_ && inlet().is_closed()) {
    const bool is_whole = std::cmp_equal(status_of(file_.get()).st_size, order_.size);
    if (is_whole) mount();
    file_.close();
    tell(wire::Exited{.code = static_cast<uint8_t>(is_whole ? 0 : ENOSPC)});
  }
  advance_outlets(poller, false);
}

void Installation::mount() const {
  const Fd control = open_file("/dev/loop-control", O_RDWR);
  const fs::path path =
      cat("/dev/loop", check(ioctl(control.get(), LOOP_CTL_GET_FREE), "get a loop device"));
  const Fd device = open_file(path, O_RDONLY);
  loop_config config{.fd = static_cast<uint32_t>(file_.get())};
  config.info.lo_flags = LO_FLAGS_READ_ONLY | LO_FLAGS_AUTOCLEAR;
  check(ioctl(device.get(), LOOP_CONFIGURE, &config), "set up a loop device");
  mount_layer(order_.registry, path);
}

}  // namespace cloche::guest
