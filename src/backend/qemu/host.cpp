#include "backend/qemu/host.h"

#include <unistd.h>

#include <thread>

#include "base/error.h"
#include "base/process.h"

namespace cloche::backend::qemu {
namespace {

constexpr const char* kKvm = "/dev/kvm";

// Reading all of /proc/cpuinfo is slow on a large host, and the first CPU stands for the rest.
std::string first_cpu() {
  return read_some(open_file("/proc/cpuinfo", O_RDONLY).get(), 4 * kKiB).value_or("");
}

std::optional<std::pair<int, int>> parse_version(std::string_view banner) {
  const auto parts = split(field(banner, "QEMU emulator version"), '.');
  if (parts.size() < 2) return std::nullopt;
  const auto major = parse_number<int>(parts[0]);
  const auto minor = parse_number<int>(parts[1]);
  return major && minor ? std::optional(std::pair(*major, *minor)) : std::nullopt;
}

uint64_t read_tsc() {
#ifdef __x86_64__
  return __builtin_ia32_rdtsc();
#else
  return 0;
#endif
}

}  // namespace

Task<Installation> find_qemu(const image::Store& store, std::string name) {
  if (name.empty()) name = kIsX86 ? "qemu-system-x86_64" : "qemu-system-aarch64";
  Installation qemu;
  qemu.program =
      fs::canonical(require_program(name, kIsX86 ? "qemu-system-x86" : "qemu-system-arm"));
  const struct stat file = status_of(open_file(qemu.program, O_PATH).get());
  qemu.identity = cat(qemu.program, ' ', file.st_size, ' ', file.st_mtime);

  auto version = parse_version(store.recall(qemu.identity));
  if (!version) {
    Pipe output = make_pipe();
    const Command command{.argv = {qemu.program, "--version"}, .fds = {-1, output.write.get()}};
    const Child child(command);
    output.write.close();
    const auto banner = co_await within(30s, read_next(output.read.get()));
    version = parse_version(banner.value_or(""));
    store.remember(qemu.identity, banner.value_or(""));
  }
  if (!version || *version < std::pair(7, 2)) {
    fail(Fault::MissingDependency, quote(qemu.program.native()),
         " is not QEMU 7.2 or later; install that, or name it in the setting `qemu`");
  }
  qemu.version = *version;
  co_return qemu;
}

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

std::vector<uint32_t> kvm_groups() {
  struct stat device{};
  if (stat(kKvm, &device) < 0 || device.st_gid == 0 || (device.st_mode & S_IWGRP) == 0) return {};
  return {device.st_gid};
}

std::string cpu_identity() {
  const std::string cpu = first_cpu();
  std::string identity;
  for (const char* key : {"model name", "flags", "CPU part", "Features"})
    identity += field(cpu, key);
  return identity;
}

uint64_t measure_tsc_khz() {
  // Of several readings, the one that was least disturbed.
  const auto reading = [] {
    std::pair<uint64_t, Clock::time_point> best;
    uint64_t least = UINT64_MAX;
    for (int i = 0; i < 8; ++i) {
      const uint64_t before = read_tsc();
      const auto now = Clock::now();
      if (const uint64_t spread = read_tsc() - before; spread < least) {
        least = spread;
        best = {before, now};
      }
    }
    return best;
  };
  const auto start = reading();
  std::this_thread::sleep_for(20ms);
  const auto end = reading();
  return (end.first - start.first) * 1'000'000 / ((end.second - start.second) / 1ns);
}

}  // namespace cloche::backend::qemu
