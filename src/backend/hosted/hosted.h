// The backends that are not VMs. The image is a folder, the disk is in memory, and the host's
// cgroups hold a sandbox to its size. So each is started for one size, and none can be saved.
#pragma once

#include "backend/backend.h"

namespace cloche::backend::hosted {

// `program` is empty for the usual one.
Task<std::unique_ptr<Backend>> open_gvisor(const Host& host, std::string program);
Task<std::unique_ptr<Backend>> open_container(const Host& host);

// The folders of one sandbox, on the host.
struct Folders {
  fs::path image, layer;
  fs::path layer_target;  // Inside. Empty if there is no layer.
};

class HostedBackend : public Backend {
 public:
  // `name` is the backend's, and `own_layers` those that it adds to namespaces and cgroups.
  HostedBackend(const Host& host, std::string name, std::vector<Layer> own_layers)
      : host_(host), name_(std::move(name)), own_layers_(std::move(own_layers)) {}

  [[nodiscard]] bool is_vm() const override { return false; }
  [[nodiscard]] std::optional<Gap> obstacle() const override {
    return host_.jail.isolation().gap_in(Layer::Namespaces);
  }
  Task<> settle(const image::Entry& /*image*/) override { co_return; }
  [[nodiscard]] Isolation isolation() const override;
  [[nodiscard]] std::string fingerprint() const override { return name_; }
  Task<std::unique_ptr<Machine>> boot(Media media, Shape shape, bool savable) override;
  Task<std::unique_ptr<Machine>> restore(Media media, Shape shape,
                                         const image::Files& snapshot) override;

 protected:
  // It comes with the runners, at wire::kRunners, and the usual devices.
  virtual void complete(jail::Enclosure& enclosure, const Folders& folders, Shape shape) const = 0;
  // The options of the scratch disk's tmpfs.
  static std::string scratch_size(Shape shape);

 private:
  const Host& host_;
  std::string name_;
  std::vector<Layer> own_layers_;
};

}  // namespace cloche::backend::hosted
