#include "backend/firecracker/firecracker.h"

#include <cstring>

#include "backend/boot_files.h"
#include "backend/firecracker/machine.h"
#include "backend/installed.h"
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
constexpr uint64_t kOwnMb = 192;  // Firecracker's, and the page cache that its files need.
constexpr uint32_t kOwnTasks = 16;

struct Disk {
  std::string role, path;
};

// A VMM that is about to start. A snapshot names its disks by their paths, which are numbers of
// descriptors here, so a boot and a restore pass them first, and in the same order.
struct Draft {
  jail::Cell cell;
  FirecrackerMachine::Parts parts;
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
    Capabilities can = kVmCapabilities;
    can.most_cpus = 32;
    can.saves_through_memory = true;
    return can;
  }
  [[nodiscard]] std::optional<std::string> obstacle() const override {
    return lack_of(kvm_.gap() ? Layer::Kvm : Layer::Namespaces, isolation());
  }
  Task<> settle(const image::Entry& image) override {
    if (!obstacle()) co_await kvm_.settle(*this, image);
  }
  [[nodiscard]] Isolation isolation() const override { return kvm_.isolation("firecracker"); }
  [[nodiscard]] std::string description() const override {
    return cat("Firecracker ", printable(field(program_.banner, "Firecracker v")));
  }
  // A snapshot holds KVM's own state, which only the same kernel is sure to take.
  [[nodiscard]] std::string fingerprint() const override {
    return cat(kRevision, program_.identity, cpu_identity(), read_file_if_any("/proc/version"));
  }

  Task<std::unique_ptr<Machine>> boot(Media media, Shape shape, bool /*savable*/) override {
    Draft draft = draft_for(media, shape);
    co_await format_scratch(draft.parts.scratch.get(), shape.disk_mb);
    const Fd initramfs = make_initramfs(media.image, host_.assets);
    const std::string kernel = draft.cell.pass_readable(media.image.file("kernel"));
    const Calls calls =
        calls_to_boot(draft.disks, shape, kernel, draft.cell.pass_readable(initramfs.get()));
    co_return co_await launch(std::move(draft), calls, kBootTime, "the VM did not boot");
  }

  Task<std::unique_ptr<Machine>> restore(Media media, Shape shape,
                                         const image::Files& snapshot) override {
    Draft draft = draft_for(media, shape);
    co_await copy_disk(snapshot.at("scratch").get(), draft.parts.scratch.get());
    const std::string state = draft.cell.pass_readable(snapshot.at("state").get());
    const Calls calls =
        calls_to_restore(state, draft.cell.pass_readable(snapshot.at("memory").get()));
    co_return co_await launch(std::move(draft), calls, kLoadTime, "the snapshot did not load");
  }

 private:
  [[nodiscard]] Draft draft_for(Media media, Shape shape) const {
    Draft draft;
    auto& [cell, parts, disks] = draft;
    parts.scratch = file_for_vmm(host_.cache);
    // Firecracker writes all of the guest's memory for a snapshot, zeros too, and syncs it while
    // the guest stands still. So it writes to memory, and only the rest goes to the disk.
    parts.memory = memory_file("memory");
    parts.state = memory_file("state");
    disks.push_back({"root", cell.pass_readable(media.image.file("root"))});
    disks.push_back({"scratch", cell.pass_writable(parts.scratch.get())});
    if (media.layer != nullptr)
      disks.push_back(
          {std::string(media.layer_name), cell.pass_readable(media.layer->file("layer"))});
    parts.memory_path = cell.pass_writable(parts.memory.get());
    parts.state_path = cell.pass_writable(parts.state.get());

    cell.plan.argv = {program_.program, "--api-sock", kApiSocket, "--level", "Error"};
    cell.plan.socket_folder = kSocketFolder;
    cell.plan.readable_paths = program_.paths();
    if (!kIsX86) cell.plan.readable_paths.emplace_back("/sys/devices/system/cpu");  // Its caches.
    cell.plan.devices = {"/dev/null", "/dev/urandom"};
    Kvm::grant(cell);
    cell.plan.largest_file = parts.memory_bytes = shape.memory_mb * kMiB;
    cell.budget = {.memory_bytes = ((2UL * shape.memory_mb) + kOwnMb) * kMiB,
                   .millicpus = (shape.cpus + 1) * 1000,
                   .tasks = shape.cpus + kOwnTasks};
    return draft;
  }

  Task<std::unique_ptr<Machine>> launch(Draft draft, Calls calls, Duration patience,
                                        std::string preface) {
    uint64_t& largest = draft.cell.plan.largest_file;
    largest = std::max<uint64_t>(largest, status_of(draft.parts.scratch.get()).st_size);
    auto vmm = co_await host_.jail.start(std::move(draft.cell));
    auto machine = std::make_unique<FirecrackerMachine>(std::move(vmm), std::move(draft.parts));
    co_await machine->start_up(machine->start(std::move(calls)), patience, std::move(preface));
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
  if (strverscmp(std::string(field(found.banner, "Firecracker v")).c_str(), kOldestVersion) < 0) {
    fail(Fault::MissingDependency, quote(found.program.native()), " is not Firecracker ",
         kOldestVersion, " or later", kRemedy);
  }
  co_return std::make_unique<FirecrackerBackend>(host, std::move(found), kvm);
}

}  // namespace cloche::backend::firecracker
