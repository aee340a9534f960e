#include "backend/firecracker/firecracker.h"

#include <cstring>

#include "backend/common/boot_files.h"
#include "backend/common/installed.h"
#include "backend/firecracker/machine.h"
#include "base/error.h"
#include "base/process.h"

namespace cloche::backend::firecracker {
namespace {

using Calls = std::vector<FirecrackerMachine::Call>;

// Part of every snapshot's key. Raise it with any change to the machine or the kernel's options.
constexpr int kRevision = 1;
constexpr const char* kOldestVersion = "1.16.1";  // Before it, vsock can hang after a restore.
constexpr Duration kBootTime = 10min;
constexpr Duration kLoadTime = 60s;
constexpr uint64_t kVmmMb = 192;  // Firecracker's own memory, and page cache for its files.
constexpr uint32_t kVmmTasks = 16;

struct Disk {
  std::string role, path;
};

// A VMM that is about to start. A snapshot names its disks by their paths, which are numbers of
// descriptors here, so a boot and a restore pass them first, and in the same order.
struct LaunchPlan {
  jail::JailSpec spec;
  FirecrackerMachine::Resources resources;
  std::vector<Disk> disks;
};

Calls calls_to_boot(const std::vector<Disk>& disks, Shape shape, const std::string& kernel,
                    const std::string& initramfs) {
  Calls calls = {
      {"PUT /machine-config", {{"vcpu_count", shape.cpus}, {"mem_size_mib", shape.memory_mb}}},
      {"PUT /vsock", {{"guest_cid", 3}, {"uds_path", kVsockSocket}}}};
  std::vector<std::string> roles;
  for (const auto& [role, path] : disks) {
    calls.push_back({"PUT /drives/" + roles.emplace_back(role),
                     {{"drive_id", role},
                      {"path_on_host", path},
                      {"is_root_device", false},
                      {"is_read_only", role != "scratch"}}});
  }
  const std::string options =
      cat(kernel_options(), " console=ttyS0 reboot=k i8042.noaux i8042.nomux i8042.dumbkbd",
          " swiotlb=noforce cloche_vsock=", kAgentPort, " cloche_disks=", join(roles, ","));
  calls.push_back(
      {"PUT /boot-source",
       {{"kernel_image_path", kernel}, {"initrd_path", initramfs}, {"boot_args", options}}});
  calls.push_back({"PUT /actions", {{"action_type", "InstanceStart"}}});
  return calls;
}

Calls calls_to_restore(const std::string& state, const std::string& memory) {
  const boost::json::object mapping = {{"backend_type", "File"}, {"backend_path", memory}};
  return {{"PUT /snapshot/load",
           {{"snapshot_path", state}, {"mem_backend", mapping}, {"resume_vm", true}}}};
}

class FirecrackerBackend final : public Backend {
 public:
  FirecrackerBackend(const Host& host, Installed program, Kvm::Options kvm)
      : host_(host), program_(std::move(program)), kvm_(host, kvm, program_.identity) {}

  [[nodiscard]] Capabilities capabilities() const override {
    Capabilities result = kVmCapabilities;
    result.most_cpus = 32;
    result.saves_through_memory = true;
    return result;
  }
  [[nodiscard]] std::optional<std::string> obstacle() const override {
    return lack_of(kvm_.gap() ? IsolationLayer::Kvm : IsolationLayer::Namespaces, isolation());
  }
  Task<> probe(const store::Entry& image) override {
    if (!obstacle()) co_await kvm_.probe(*this, image);
  }
  [[nodiscard]] Isolation isolation() const override { return kvm_.isolation("firecracker"); }
  [[nodiscard]] std::string description() const override {
    return cat("Firecracker ", printable(field(program_.version_output, "Firecracker v")));
  }
  // A snapshot holds KVM's own state, which only the same kernel is sure to accept.
  [[nodiscard]] std::string fingerprint() const override {
    return cat(kRevision, program_.identity, cpu_identity(), read_file_if_any("/proc/version"));
  }

  Task<std::unique_ptr<Machine>> boot(Media media, Shape shape, bool /*savable*/) override {
    LaunchPlan pending = plan_launch(media, shape);
    co_await format_scratch(pending.resources.scratch.get(), shape.disk_mb);
    const Fd initramfs = make_initramfs(media.image, host_.assets);
    const std::string kernel = pending.spec.pass_readable(media.image.file("kernel"));
    const Calls calls =
        calls_to_boot(pending.disks, shape, kernel, pending.spec.pass_readable(initramfs.get()));
    co_return co_await launch(std::move(pending), calls, kBootTime, "the VM did not boot");
  }

  Task<std::unique_ptr<Machine>> restore(Media media, Shape shape,
                                         const store::Files& snapshot) override {
    LaunchPlan pending = plan_launch(media, shape);
    co_await copy_disk(snapshot.at("scratch").get(), pending.resources.scratch.get());
    const std::string state = pending.spec.pass_readable(snapshot.at("state").get());
    const Calls calls =
        calls_to_restore(state, pending.spec.pass_readable(snapshot.at("memory").get()));
    co_return co_await launch(std::move(pending), calls, kLoadTime, "the snapshot did not load");
  }

 private:
  [[nodiscard]] LaunchPlan plan_launch(Media media, Shape shape) const {
    LaunchPlan pending;
    auto& [spec, resources, disks] = pending;
    resources.scratch = file_for_vmm(host_.cache);
    // Firecracker writes all of the guest's memory for a snapshot, zeros too, and syncs it while
    // the guest is paused. So it writes to a file in memory, and only non-zero blocks go to disk.
    resources.memory = memory_file("memory");
    resources.state = memory_file("state");
    disks.push_back({"root", spec.pass_readable(media.image.file("root"))});
    disks.push_back({"scratch", spec.pass_writable(resources.scratch.get())});
    if (media.layer != nullptr)
      disks.push_back(
          {std::string(media.layer_name), spec.pass_readable(media.layer->file("layer"))});
    resources.memory_path = spec.pass_writable(resources.memory.get());
    resources.state_path = spec.pass_writable(resources.state.get());

    spec.plan.argv = {program_.program, "--api-sock", kApiSocket, "--level", "Error"};
    spec.plan.socket_folder = kSocketFolder;
    spec.plan.readable_paths = program_.paths();
    if (!kIsX86) spec.plan.readable_paths.emplace_back("/sys/devices/system/cpu");  // Cache sizes.
    spec.plan.devices = {"/dev/null", "/dev/urandom"};
    Kvm::grant(spec);
    spec.plan.largest_file = shape.memory_mb * kMiB;
    spec.limits = {.memory_bytes = ((2UL * shape.memory_mb) + kVmmMb) * kMiB,
                   .millicpus = (shape.cpus + 1) * 1000,
                   .tasks = shape.cpus + kVmmTasks};
    return pending;
  }

  Task<std::unique_ptr<Machine>> launch(LaunchPlan pending, Calls calls, Duration timeout,
                                        std::string error_prefix) {
    uint64_t& largest = pending.spec.plan.largest_file;
    largest = std::max<uint64_t>(largest, status_of(pending.resources.scratch.get()).st_size);
    auto vmm = co_await host_.jail.start(std::move(pending.spec));
    auto machine =
        std::make_unique<FirecrackerMachine>(std::move(vmm), std::move(pending.resources));
    co_await machine->start_up(machine->start(std::move(calls)), timeout, std::move(error_prefix));
    co_return machine;
  }

  const Host& host_;
  Installed program_;
  Kvm kvm_;
};

}  // namespace

Task<std::unique_ptr<Backend>> open(const Host& host, std::string program, Kvm::Options kvm) {
  if (program.empty()) program = "firecracker";
  constexpr std::string_view kRemedy =
      "; install a release from its makers, on the PATH or where the setting `firecracker` says";
  const auto path = find_program(program);
  if (!path) fail(Fault::MissingDependency, quote(program), " was not found", kRemedy);
  Installed found = co_await Installed::at(*path, host.cache);
  if (strverscmp(std::string(field(found.version_output, "Firecracker v")).c_str(),
                 kOldestVersion) < 0) {
    fail(Fault::MissingDependency, quote(found.program.native()), " is not Firecracker ",
         kOldestVersion, " or later", kRemedy);
  }
  co_return std::make_unique<FirecrackerBackend>(host, std::move(found), kvm);
}

}  // namespace cloche::backend::firecracker
