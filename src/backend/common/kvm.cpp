#include "backend/common/kvm.h"

#include <unistd.h>

namespace cloche::backend {
namespace {

constexpr const char* kKvm = "/dev/kvm";

// Reading all of /proc/cpuinfo is slow on a large host, and the first CPU stands for the rest.
const std::string& first_cpu() {
  static const std::string lines =
      read_some(open_file("/proc/cpuinfo", O_RDONLY).get(), 4 * kKiB).value_or("");
  return lines;
}

// The group that lets vmm_user open the device, if one is needed.
std::vector<uint32_t> kvm_groups() {
  struct stat device{};
  if (stat(kKvm, &device) < 0 || device.st_gid == 0 || (device.st_mode & S_IWGRP) == 0) return {};
  return {device.st_gid};
}

// The obstacles that can be found without a boot. With `as_root`, the VMM runs as another user.
std::optional<MissingLayer> kvm_obstacle(bool as_root) {
  const std::string flags = cat(field(first_cpu(), "flags"), ' ');
  if (kIsX86 && flags.find(" vmx ") == std::string::npos &&
      flags.find(" svm ") == std::string::npos) {
    return MissingLayer{IsolationLayer::Kvm, "this CPU offers no hardware virtualisation",
                        "turn it on in the firmware, or use a host with nested virtualisation"};
  }
  struct stat device{};
  if (stat(kKvm, &device) < 0) {
    return MissingLayer{IsolationLayer::Kvm, "/dev/kvm does not exist",
                        "load the kvm module, or pass the device to this container"};
  }
  if (!as_root && access(kKvm, R_OK | W_OK) < 0) {
    return MissingLayer{IsolationLayer::Kvm, "this user may not open /dev/kvm",
                        "run `sudo usermod -aG kvm $USER`, and log in again"};
  }
  if (as_root && (device.st_mode & S_IWOTH) == 0 && kvm_groups().empty()) {
    return MissingLayer{IsolationLayer::Kvm,
                        "only root may open /dev/kvm, and a VMM never runs as root",
                        "run `chgrp kvm /dev/kvm && chmod g+rw /dev/kvm`"};
  }
  return std::nullopt;
}

}  // namespace

Kvm::Kvm(const Host& host, Options options, const std::string& vmm_identity)
    : host_(host),
      trial_(host.cache, "kvm " + vmm_identity, options.trial_time, ", which is kvm_trial_seconds"),
      gap_(kvm_obstacle(host.jail.is_root())) {
  if (!gap_ && !options.is_allowed)
    gap_ = MissingLayer{IsolationLayer::Kvm, "the setting `kvm` is false", "remove that setting"};
}

Task<> Kvm::probe(Backend& backend, const store::Entry& image) {
  if (gap_) co_return;
  co_await trial_.run(backend, image);
  const auto& failure = trial_.failure();
  if (!failure) co_return;
  gap_ = MissingLayer{IsolationLayer::Kvm, cat("a guest did not boot with KVM (", *failure, ')'),
                      "repair KVM, then run `cloche cache prune` to try it again"};
}

Isolation Kvm::isolation(std::string backend) const {
  Isolation isolation = host_.jail.isolation();
  isolation.backend = std::move(backend);
  isolation.layers.push_back(IsolationLayer::Vm);
  gap_ ? isolation.missing.push_back(*gap_) : isolation.layers.push_back(IsolationLayer::Kvm);
  std::ranges::sort(isolation.layers);
  std::ranges::sort(isolation.missing, {}, &MissingLayer::layer);
  return isolation;
}

void Kvm::grant(jail::JailSpec& spec) {
  spec.plan.devices.emplace_back(kKvm);
  spec.groups = kvm_groups();
}

std::string cpu_identity() {
  std::string identity;
  for (const char* key : {"model name", "flags", "CPU part", "Features"})
    identity += field(first_cpu(), key);
  return identity;
}

}  // namespace cloche::backend
