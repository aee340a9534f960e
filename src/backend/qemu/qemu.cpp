#include "backend/qemu/qemu.h"

#include <unistd.h>

#include "backend/common/boot_files.h"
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
  Task<> probe(const store::Entry& image) override { return kvm_.probe(*this, image); }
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

  Task<std::unique_ptr<Machine>> boot(Media media, Shape shape, bool savable) override {
    CommandLine command(qemu_, !kvm_.gap(), shape);
    QemuMachine::Resources resources;
    resources.scratch = file_for_vmm(host_.cache);
    resources.memory_bytes = shape.memory_mb * kMiB;
    co_await format_scratch(resources.scratch.get(), shape.disk_mb);
    if (savable) {
      resources.memory = memory_file("guest memory");
      check(ftruncate(resources.memory.get(), static_cast<off_t>(resources.memory_bytes)),
            "get memory");
      command.add_shared_memory(resources.memory.get());
    } else {
      command.add_private_memory();
    }
    const Fd initramfs = make_initramfs(media.image, host_.assets);
    command.add_kernel(media.image.file("kernel"), initramfs.get());
    co_return co_await launch(std::move(command), media, std::move(resources));
  }

  Task<std::unique_ptr<Machine>> restore(Media media, Shape shape,
                                         const store::Files& snapshot) override {
    CommandLine command(qemu_, !kvm_.gap(), shape);
    command.add_snapshot_memory(snapshot.at("memory").get(), shim_.get());
    command.add_incoming(media.image.file("kernel"));
    QemuMachine::Resources resources;
    resources.scratch = file_for_vmm(host_.cache);
    co_await copy_disk(snapshot.at("scratch").get(), resources.scratch.get());
    resources.memory_bytes = shape.memory_mb * kMiB;
    auto machine = co_await launch(std::move(command), media, std::move(resources));
    co_await machine->start_up(machine->load_state(snapshot.at("state").get()), kRestoreTime,
                               "the snapshot did not load");
    co_return machine;
  }

 private:
  Task<std::unique_ptr<QemuMachine>> launch(CommandLine command, Media media,
                                            QemuMachine::Resources resources) {
    SocketPair channel = make_socket_pair();
    SocketPair monitor = make_socket_pair();
    resources.channel = std::move(channel.ours);
    resources.monitor = std::move(monitor.ours);
    command.add_read_only_disk("root", media.image.file("root"));
    if (media.layer != nullptr)
      command.add_read_only_disk(std::string(media.layer_name), media.layer->file("layer"));
    command.add_scratch_disk(resources.scratch.get());
    command.add_channel(channel.theirs.get());
    command.add_monitor(monitor.theirs.get());
    auto vmm = co_await host_.jail.start(std::move(command).finish());
    co_return std::make_unique<QemuMachine>(std::move(vmm), std::move(resources));
  }

  const Host& host_;
  Installation qemu_;
  Kvm kvm_;
  Fd shim_;
};

}  // namespace

Task<std::unique_ptr<Backend>> open(const Host& host, std::string program, Kvm::Options kvm) {
  Installation qemu = co_await find_qemu(host.cache, std::move(program));
  co_return std::make_unique<QemuBackend>(host, std::move(qemu), kvm);
}

}  // namespace cloche::backend::qemu
