#include "backend/kvm.h"

#include <unistd.h>

namespace cloche::backend {
namespace {

constexpr const char* kKvm = "/dev/kvm";

// Reading all of /proc/cpuinfo is slow on a large host, and the first CPU stands for the rest.
std::string first_cpu() {
  return read_some(open_file("/proc/cpuinfo", O_RDONLY).get(), 4 * kKiB).value_or("");
}

// The group that lets vmm_user open the device, if one is needed.
std::vector<uint32_t> kvm_groups() {
  struct stat device{};
  if (stat(kKvm, &device) < 0 || device.st_gid == 0 || (device.st_mode & S_IWGRP) == 0) return {};
  return {device.st_gid};
}

// What shows without a boot. `as_root`: the VMM gets another identity.
std::optional<Gap> kvm_obstacle(bool as_root) {
  const std::string flags = cat(field(first_cpu(), "flags"), ' ');
  if (kIsX86 && flags.find(" vmx ") == std::string::npos &&
      flags.find(" svm ") == std::string::npos) {
    return Gap{Layer::Kvm, "this CPU offers no hardware virtualisation",
               "turn it on in the firmware, or use a host with nested virtualisation"};
  }
  struct stat device{};
  if (stat(kKvm, &device) < 0) {
    return Gap{Layer::Kvm, "/dev/kvm does not exist",
               "load the kvm module, or pass the device to this container"};
  }
  if (!as_root && access(kKvm, R_OK | W_OK) < 0) {
    return Gap{Layer::Kvm, "this user may not open /dev/kvm",
               "run `sudo usermod -aG kvm $USER`, and log in again"};
  }
  if (as_root && (device.st_mode & S_IWOTH) == 0 && kvm_groups().empty()) {
    return Gap{Layer::Kvm, "only root may open /dev/kvm, and a VMM never runs as root",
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
    gap_ = Gap{Layer::Kvm, "the setting `kvm` is false", "remove that setting"};
}

Task<> Kvm::settle(Backend& backend, const image::Entry& image) {
  if (gap_) co_return;
  co_await trial_.run(backend, image);
  const auto& failure = trial_.failure();
  if (!failure) co_return;
  gap_ = Gap{Layer::Kvm, cat("a guest did not boot with KVM (", *failure, ')'),
             "repair KVM, then run `cloche cache prune` to try it again"};
}

Isolation Kvm::isolation(std::string backend) const {
  Isolation isolation = host_.jail.isolation();
  isolation.backend = std::move(backend);
  isolation.layers.push_back(Layer::Vm);
  gap_ ? isolation.missing.push_back(*gap_) : isolation.layers.push_back(Layer::Kvm);
  std::ranges::sort(isolation.layers);
  std::ranges::sort(isolation.missing, {}, &Gap::layer);
  return isolation;
}

void Kvm::grant(jail::Cell& cell) {
  cell.plan.devices.emplace_back(kKvm);
  cell.groups = kvm_groups();
}

std::string cpu_identity() {
  const std::string cpu = first_cpu();
  std::string identity;
  for (const char* key : {"model name", "flags", "CPU part", "Features"})
    identity += field(cpu, key);
  return identity;
}

}  // namespace cloche::backend
