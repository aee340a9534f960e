#include "guest/layers.h"

#include <linux/loop.h>
#include <sys/ioctl.h>

#include "guest/mount.h"
#include "guest/scratch.h"
#include "wire/extractor.h"
#include "wire/kit.h"

namespace cloche::guest {
namespace {

class DiskInstallation final : public Job {
 public:
  DiskInstallation(wire::Mux& mux, const wire::Install& order)
      : Job(mux, order.job), order_(order), file_(private_scratch_file()) {}

  void advance(Poller& poller) override {
    inlet().advance(file_.get(), poller);
    if (file_ && inlet().is_closed()) {
      const bool is_whole = std::cmp_equal(status_of(file_.get()).st_size, order_.size);
      if (is_whole) mount();
      file_.close();
      tell(wire::Exited{.code = static_cast<uint8_t>(is_whole ? 0 : ENOSPC)});
    }
    advance_outlets(poller, false);
  }

 private:
  void mount() const {
    const Fd control = open_file("/dev/loop-control", O_RDWR);
    const fs::path path =
        cat("/dev/loop", check(ioctl(control.get(), LOOP_CTL_GET_FREE), "get a loop device"));
    const Fd device = open_file(path, O_RDONLY);
    loop_config config{.fd = static_cast<uint32_t>(file_.get())};
    config.info.lo_flags = LO_FLAGS_READ_ONLY | LO_FLAGS_AUTOCLEAR;
    check(ioctl(device.get(), LOOP_CONFIGURE, &config), "set up a loop device");
    mount_layer(order_.registry, path);
  }

  wire::Install order_;
  Fd file_;
};

// The layer is unpacked beside the one in use, and takes its place only when it is whole.
class ArchiveInstallation final : public Job, wire::Extractor {
 public:
  ArchiveInstallation(wire::Mux& mux, const wire::Install& order, ExposeLayer expose)
      : Job(mux, order.job),
        order_(order),
        expose_(expose),
        folder_(fs::path(wire::kScratch) / name_of(order.registry) / cat(order.job)) {}

  void advance(Poller& poller) override {
    if (!is_concluded_) receive();
    advance_outlets(poller, false);
  }

 private:
  std::optional<Place> place(const wire::Entry& entry) override {
    content_size_ += entry.size;
    return Place{folder_, entry.name};
  }

  void receive() {
    try {
      reader_.feed(inlet().take());
    } catch (const Error& error) {
      if (error.system_error() != ENOSPC) throw;
      inlet().close();
      return conclude(false);
    }
    if (inlet().is_closed()) conclude(reader_.complete() && content_size_ == order_.size);
  }

  // What is loaded from the last layer stays in use.
  void conclude(bool is_whole) {
    is_concluded_ = true;
    std::error_code ignored;
    if (is_whole) {
      const fs::path kept = wire::kept_layer_path(name_of(order_.registry));
      // The last one, if there is one, comes to be in `folder_`.
      fs::create_directories(kept.parent_path());
      const fs::path spare = cat(folder_, ".old");
      fs::rename(kept.parent_path(), spare);
      fs::rename(folder_, kept.parent_path());
      fs::rename(spare, folder_);
      expose_(kept, layer_path(order_.registry));
    }
    fs::remove_all(folder_, ignored);
    tell(wire::Exited{.code = static_cast<uint8_t>(is_whole ? 0 : ENOSPC)});
  }

  wire::Install order_;
  ExposeLayer expose_;
  fs::path folder_;
  wire::ArchiveReader reader_{*this};
  uint64_t content_size_ = 0;
  bool is_concluded_ = false;
};

}  // namespace

fs::path layer_path(wire::Registry registry) {
  return fs::path(wire::kLayerFolder) / name_of(registry);
}

void mount_layer(wire::Registry registry, const fs::path& device) {
  const fs::path target = layer_path(registry);
  umount2(target.c_str(), MNT_DETACH);  // What is loaded from the last one stays in use.
  mount_at(target, "erofs", MS_RDONLY | MS_NODEV, "", device);
}

std::unique_ptr<Job> receive_layer_as_disk(wire::Mux& mux, const wire::Install& order) {
  return std::make_unique<DiskInstallation>(mux, order);
}

std::unique_ptr<Job> receive_layer_as_archive(wire::Mux& mux, const wire::Install& order,
                                              ExposeLayer expose) {
  return std::make_unique<ArchiveInstallation>(mux, order, expose);
}

}  // namespace cloche::guest
