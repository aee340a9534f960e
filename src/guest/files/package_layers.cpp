#include "guest/files/package_layers.h"

#include <linux/loop.h>
#include <sys/ioctl.h>

#include "guest/files/mount.h"
#include "guest/files/private_paths.h"
#include "guest/files/scratch.h"
#include "wire/extractor.h"
#include "wire/payload.h"

namespace cloche::guest {
namespace {

class DiskInstallation final : public Job {
 public:
  DiskInstallation(wire::Mux& mux, const wire::Install& message)
      : Job(mux, message.job), message_(message), file_(private_scratch_file()) {}

  void advance(Poller& poller) override {
    input().advance(file_.get(), poller);
    if (file_ && input().is_closed()) {
      const bool is_whole = std::cmp_equal(status_of(file_.get()).st_size, message_.size);
      if (is_whole) mount();
      file_.close();
      send_reply(wire::Exited{.code = static_cast<uint8_t>(is_whole ? 0 : ENOSPC)});
    }
    advance_outputs(poller, false);
  }

 private:
  void mount() const {
    const Fd control = open_file(private_path("/dev/loop-control"), O_RDWR);
    const int number = check(ioctl(control.get(), LOOP_CTL_GET_FREE), "get a loop device");
    const fs::path path = private_path(cat("/dev/loop", number));
    const Fd device = open_file(path, O_RDONLY);
    loop_config config{.fd = static_cast<uint32_t>(file_.get())};
    config.info.lo_flags = LO_FLAGS_READ_ONLY | LO_FLAGS_AUTOCLEAR;
    check(ioctl(device.get(), LOOP_CONFIGURE, &config), "set up a loop device");
    mount_layer(message_.registry, path);
  }

  wire::Install message_;
  Fd file_;
};

// The layer is unpacked beside the one in use, and replaces it only when complete.
class ArchiveInstallation final : public Job, wire::Extractor {
 public:
  ArchiveInstallation(wire::Mux& mux, const wire::Install& message, ExposeLayer expose)
      : Job(mux, message.job),
        message_(message),
        expose_(expose),
        folder_(private_path(wire::kScratch) / name_of(message.registry) / cat(message.job)) {}

  void advance(Poller& poller) override {
    if (!is_complete_) receive();
    advance_outputs(poller, false);
  }

 private:
  std::optional<Place> place(const wire::Entry& entry) override {
    content_size_ += entry.size;
    return Place{folder_, entry.name};
  }

  void receive() {
    try {
      reader_.feed(input().take());
    } catch (const Error& error) {
      if (error.system_error() != ENOSPC) throw;
      input().close();
      return complete(false);
    }
    if (input().is_closed()) complete(reader_.complete() && content_size_ == message_.size);
  }

  // Files already loaded from the previous layer stay usable.
  void complete(bool is_whole) {
    is_complete_ = true;
    std::error_code ignored;
    if (is_whole) {
      const fs::path stored = private_path(wire::stored_layer_path(name_of(message_.registry)));
      // Swaps the two, so that the previous layer, if any, ends up in `folder_`.
      fs::create_directories(stored.parent_path());
      const fs::path temporary = cat(folder_, ".old");
      fs::rename(stored.parent_path(), temporary);
      fs::rename(folder_, stored.parent_path());
      fs::rename(temporary, folder_);
      expose_(message_.registry);
    }
    fs::remove_all(folder_, ignored);
    send_reply(wire::Exited{.code = static_cast<uint8_t>(is_whole ? 0 : ENOSPC)});
  }

  wire::Install message_;
  ExposeLayer expose_;
  fs::path folder_;
  wire::ArchiveReader reader_{*this};
  uint64_t content_size_ = 0;
  bool is_complete_ = false;
};

}  // namespace

fs::path layer_path(wire::Registry registry) {
  return fs::path(wire::kLayerFolder) / name_of(registry);
}

// Files loaded from the previous layer stay usable. Root may have put a link in the folder's place.
void mount_layer(wire::Registry registry, const fs::path& source) {
  const fs::path target = layer_path(registry);
  umount2(target.c_str(), MNT_DETACH | UMOUNT_NOFOLLOW);
  fs::create_directories(target);
  const Fd folder = open_file(target, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  const fs::path exact = private_path(path_of(folder.get()));
  fs::is_directory(source) ? mount_at(exact, "", MS_BIND, "", source)
                           : mount_at(exact, "erofs", MS_RDONLY | MS_NODEV, "", source);
}

std::unique_ptr<Job> receive_layer_as_disk(wire::Mux& mux, const wire::Install& message) {
  return std::make_unique<DiskInstallation>(mux, message);
}

std::unique_ptr<Job> receive_layer_as_archive(wire::Mux& mux, const wire::Install& message,
                                              ExposeLayer expose) {
  return std::make_unique<ArchiveInstallation>(mux, message, expose);
}

}  // namespace cloche::guest
