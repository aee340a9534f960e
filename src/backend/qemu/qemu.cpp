#include "backend/qemu/qemu.h"

#include <unistd.h>

#include "backend/boot_files.h"
#include "backend/qemu/command_line.h"
#include "backend/qemu/machine.h"
#include "base/error.h"

namespace cloche::backend::qemu {
namespace {

constexpr auto kRestoreTime = 60s;

class QemuBackend final : public Backend {
 public:
  QemuBackend(const Host& host, Installation qemu, Kvm::Options kvm)
      : host_(host),
        qemu_(std::move(qemu)),
        kvm_(host, kvm, qemu_.identity),
        shim_(sealed_file("shim", host.assets.at("qemu-shim"))) {}

  [[nodiscard]] Capabilities capabilities() const override { return kVmCapabilities; }
  Task<> settle(const image::Entry& image) override { return kvm_.settle(*this, image); }
  [[nodiscard]] Isolation isolation() const override { return kvm_.isolation("qemu"); }
  [[nodiscard]] std::string description() const override {
    return cat("QEMU ", qemu_.version.first, '.', qemu_.version.second,
               kvm_.gap() ? " with software emulation (TCG)" : " with KVM");
  }
  [[nodiscard]] std::string fingerprint() const override {
    return cat(kMachineRevision, qemu_.identity, description(), cpu_identity());
  }
  [[nodiscard]] bool lacks_avx2() const override {
    return kIsX86 && kvm_.gap() ? !qemu_.emulates_avx2() : Backend::lacks_avx2();
  }
  Task<std::unique_ptr<Machine>> boot(Media media, Shape shape, bool savable) override;
  Task<std::unique_ptr<Machine>> restore(Media media, Shape shape,
                                         const image::Files& snapshot) override;

 private:
  Task<std::unique_ptr<QemuMachine>> launch(CommandLine command, Media media,
                                            QemuMachine::Parts parts);

  const Host& host_;
  Installation qemu_;
  Kvm kvm_;
  Fd shim_;
};

Task<std::unique_ptr<QemuMachine>> QemuBackend::launch(CommandLine command, Media media,
                                                       QemuMachine::Parts parts) {
  SocketPair channel = make_socket_pair();
  SocketPair monitor = make_socket_pair();
  parts.channel = std::move(channel.ours);
  parts.monitor = std::move(monitor.ours);
  command.add_read_only_disk("root", media.image.file("root"));
  if (media.layer != nullptr)
    command.add_read_only_disk(std::string(media.layer_name), media.layer->file("layer"));
  command.add_scratch_disk(parts.scratch.get());
  command.add_channel(channel.theirs.get());
  command.add_monitor(monitor.theirs.get());
  auto vmm = co_await host_.jail.start(std::move(command).finish());
  co_return std::make_unique<QemuMachine>(std::move(vmm), std::move(parts));
}

Task<std::unique_ptr<Machine>> QemuBackend::boot(Media media, Shape shape, bool savable) {
  CommandLine command(qemu_, !kvm_.gap(), shape);
  QemuMachine::Parts parts;
  parts.scratch = file_for_vmm(host_.cache);
  parts.memory_bytes = shape.memory_mb * kMiB;
  co_await format_scratch(parts.scratch.get(), shape.disk_mb);
  if (savable) {
    parts.memory = memory_file("guest memory");
    check(ftruncate(parts.memory.get(), static_cast<off_t>(parts.memory_bytes)), "get memory");
    command.add_shared_memory(parts.memory.get());
  } else {
    command.add_private_memory();
  }
  const Fd initramfs = make_initramfs(media.image, host_.assets);
  command.add_kernel(media.image.file("kernel"), initramfs.get());
  co_return co_await launch(std::move(command), media, std::move(parts));
}

Task<std::unique_ptr<Machine>> QemuBackend::restore(Media media, Shape shape,
                                                    const image::Files& snapshot) {
  CommandLine command(qemu_, !kvm_.gap(), shape);
  command.add_snapshot_memory(snapshot.at("memory").get(), shim_.get());
  command.add_incoming(media.image.file("kernel"));
  QemuMachine::Parts parts;
  parts.scratch = file_for_vmm(host_.cache);
  co_await copy_disk(snapshot.at("scratch").get(), parts.scratch.get());
  parts.memory_bytes = shape.memory_mb * kMiB;
  auto machine = co_await launch(std::move(command), media, std::move(parts));
  co_await machine->start_up(machine->resume(snapshot.at("state").get()), kRestoreTime,
                             "the snapshot did not load");
  co_return machine;
}

}  // namespace

Task<std::unique_ptr<Backend>> open(const Host& host, std::string program, Kvm::Options kvm) {
  Installation qemu = co_await find_qemu(host.cache, std::move(program));
  co_return std::make_unique<QemuBackend>(host, std::move(qemu), kvm);
}

}  // namespace cloche::backend::qemu
