#include "backend/kvm.h"

#include <unistd.h>

#include "base/scope_exit.h"
#include "wire/link.h"

namespace cloche::backend {
namespace {

constexpr const char* kKvm = "/dev/kvm";
constexpr auto kRetryDelay = 5min;
constexpr Shape kTrialShape{.memory_mb = 256, .cpus = 1, .disk_mb = 16};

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

Task<> boot_and_greet(Backend& backend, Media media, std::unique_ptr<Machine>& machine) {
  machine = co_await backend.boot(media, kTrialShape, false);
  wire::Link link(machine->channel());
  co_await link.drive(link.greet());
}

}  // namespace

Kvm::Kvm(const Host& host, Options options, std::string vmm_identity)
    : host_(host),
      trial_time_(options.trial_time),
      vmm_identity_(std::move(vmm_identity)),
      gap_(kvm_obstacle(host.jail.is_root())) {
  if (!gap_ && !options.is_allowed)
    gap_ = Gap{Layer::Kvm, "the setting `kvm` is false", "remove that setting"};
}

Task<> Kvm::settle(Backend& backend, const image::Entry& image) {
  // Trials that ran side by side would slow each other past their time.
  co_await trial_ended_.until([this] { return !is_trying_; });
  if (gap_ || is_proven_) co_return;
  is_trying_ = true;
  const ScopeExit leave([this] {
    is_trying_ = false;
    trial_ended_.notify();
  });
  const image::Store& cache = host_.cache;
  const std::string question = cat("kvm ", vmm_identity_, image.id(), trial_time_ / 1s,
                                   read_file_if_any("/proc/sys/kernel/random/boot_id"));
  std::string verdict = cache.recall(question);
  // A crowded host can fail a trial, so a process that starts some minutes later has one more.
  const std::string when_to_retry = "retry " + question;
  const auto retry_at = parse_number<time_t>(cache.recall(when_to_retry));
  if (verdict.empty() || (retry_at && *retry_at < std::time(nullptr))) {
    const bool is_first = verdict.empty();
    verdict = co_await trial(backend, image);
    if (cache.recall(question) == "works") verdict = "works";  // For another process, meanwhile.
    const bool is_final = verdict == "works" || !is_first;
    cache.remember(when_to_retry, is_final ? "" : cat(std::time(nullptr) + kRetryDelay / 1s));
    cache.remember(question, verdict);
  }
  is_proven_ = verdict == "works";
  if (is_proven_) co_return;
  gap_ = Gap{Layer::Kvm, cat("a guest did not boot with KVM (", printable(verdict), ')'),
             "repair KVM, then run `cloche cache prune` to try it again"};
}

Task<std::string> Kvm::trial(Backend& backend, const image::Entry& image) const {
  const Media media{image};
  std::unique_ptr<Machine> machine;
  std::string problem = cat("no answer in ", trial_time_ / 1s, " s, which is kvm_trial_seconds");
  try {
    const bool answered = co_await within(trial_time_, boot_and_greet(backend, media, machine));
    if (answered) co_return "works";
  } catch (const Error& error) {
    if (error.fault() != Fault::GuestFailure && error.fault() != Fault::BootFailed) throw;
    problem = error.what();
  }
  std::string finding;
  if (machine) finding = co_await machine->autopsy();
  co_return finding.empty() ? problem : finding;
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
