#include "backend/qemu/qemu.h"

#include <unistd.h>

#include "backend/boot_files.h"
#include "backend/qemu/command_line.h"
#include "backend/qemu/machine.h"
#include "wire/link.h"

namespace cloche::backend::qemu {
namespace {

constexpr auto kKvmTrialTime = 30s;
constexpr auto kKvmRetryDelay = 5min;
constexpr auto kRestoreTime = 60s;
constexpr Shape kTrialShape{.memory_mb = 256, .cpus = 1, .disk_mb = 16};

class QemuBackend final : public Backend {
 public:
  QemuBackend(const jail::Jail& jail, image::Store& store, const Assets& assets, Installation qemu,
              std::optional<Gap> no_kvm)
      : jail_(jail),
        store_(store),
        assets_(assets),
        qemu_(std::move(qemu)),
        no_kvm_(std::move(no_kvm)),
        shim_(sealed_file("shim", assets.at("qemu-shim"))) {}

  Task<> settle(const image::Entry& image) override;
  [[nodiscard]] Isolation isolation() const override;
  [[nodiscard]] std::string description() const override {
    return cat("QEMU ", qemu_.version.first, '.', qemu_.version.second,
               no_kvm_ ? " with software emulation (TCG)" : " with KVM");
  }
  [[nodiscard]] std::string fingerprint() const override {
    return cat(kMachineRevision, qemu_.identity, description(), cpu_identity());
  }
  [[nodiscard]] bool lacks_avx2() const override {
#ifdef __x86_64__
    return no_kvm_ ? !qemu_.emulates_avx2() : !__builtin_cpu_supports("avx2");
#else
    return false;
#endif
  }
  Task<std::unique_ptr<Machine>> boot(Media media, Shape shape, bool savable) override;
  Task<std::unique_ptr<Machine>> restore(Media media, Shape shape,
                                         const image::Files& snapshot) override;

 private:
  [[nodiscard]] Fd new_scratch() const;
  Task<std::unique_ptr<QemuMachine>> launch(CommandLine command, Media media,
                                            QemuMachine::Parts parts);
  Task<std::string> try_kvm(const image::Entry& image);

  const jail::Jail& jail_;
  image::Store& store_;
  const Assets& assets_;
  Installation qemu_;
  std::optional<Gap> no_kvm_;
  Fd shim_;
};

// /dev/kvm may open and still be of no use, as on some nested hosts.
Task<> QemuBackend::settle(const image::Entry& image) {
  if (no_kvm_) co_return;
  const std::string question =
      cat("kvm ", qemu_.identity, image.id(), read_file_if_any("/proc/sys/kernel/random/boot_id"));
  std::string verdict = store_.recall(question);
  // A crowded host can fail a trial, so a first failure gets one more try, some minutes later.
  const std::string when_to_retry = "retry " + question;
  const auto retry_at = parse_number<time_t>(store_.recall(when_to_retry));
  if (verdict.empty() || (retry_at && *retry_at < std::time(nullptr))) {
    const bool is_first = verdict.empty();
    verdict = co_await try_kvm(image);
    const bool is_final = verdict == "works" || !is_first;
    store_.remember(when_to_retry, is_final ? "" : cat(std::time(nullptr) + kKvmRetryDelay / 1s));
    store_.remember(question, verdict);
  }
  if (verdict == "works") co_return;
  no_kvm_ = Gap{Layer::Kvm, cat("a guest did not boot with KVM (", printable(verdict), ')'),
                "repair KVM, then run `cloche cache prune` to try it again"};
}

Task<std::string> QemuBackend::try_kvm(const image::Entry& image) {
  const Media media{image};
  const auto machine = co_await boot(media, kTrialShape, false);
  wire::Link link(machine->channel());
  std::string problem = cat("no answer in ", kKvmTrialTime / 1s, " s");
  try {
    const bool answered = co_await within(kKvmTrialTime, link.drive(link.greet()));
    if (answered) co_return "works";
  } catch (const Error& error) {
    if (error.fault() != Fault::GuestFailure) throw;
    problem = error.what();
  }
  const std::string finding = co_await machine->autopsy();
  co_return finding.empty() ? problem : finding;
}

Isolation QemuBackend::isolation() const {
  Isolation isolation = jail_.isolation();
  isolation.backend = "qemu";
  isolation.layers.push_back(Layer::Vm);
  if (no_kvm_) {
    isolation.missing.push_back(*no_kvm_);
  } else {
    isolation.layers.push_back(Layer::Kvm);
  }
  std::ranges::sort(isolation.layers);
  std::ranges::sort(isolation.missing, {}, &Gap::layer);
  return isolation;
}

// QEMU reopens it, perhaps as another user. It has no name by which anyone else could.
Fd QemuBackend::new_scratch() const {
  Fd file = store_.unnamed_file();
  check(fchmod(file.get(), 0666), "prepare a scratch disk");
  return file;
}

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
  auto vmm = co_await jail_.start(std::move(command).finish());
  co_return std::make_unique<QemuMachine>(std::move(vmm), std::move(parts));
}

Task<std::unique_ptr<Machine>> QemuBackend::boot(Media media, Shape shape, bool savable) {
  CommandLine command(qemu_, !no_kvm_, shape);
  QemuMachine::Parts parts;
  parts.scratch = new_scratch();
  parts.memory_bytes = shape.memory_mb * kMiB;
  co_await format_scratch(parts.scratch.get(), shape.disk_mb);
  if (savable) {
    parts.memory = memory_file("guest memory");
    check(ftruncate(parts.memory.get(), static_cast<off_t>(parts.memory_bytes)), "get memory");
    command.add_shared_memory(parts.memory.get());
  } else {
    command.add_private_memory();
  }
  const Fd initramfs = make_initramfs(media.image, assets_);
  command.add_kernel(media.image.file("kernel"), initramfs.get());
  co_return co_await launch(std::move(command), media, std::move(parts));
}

Task<std::unique_ptr<Machine>> QemuBackend::restore(Media media, Shape shape,
                                                    const image::Files& snapshot) {
  CommandLine command(qemu_, !no_kvm_, shape);
  command.add_snapshot_memory(snapshot.at("memory").get(), shim_.get());
  command.add_incoming(media.image.file("kernel"));
  QemuMachine::Parts parts;
  parts.scratch = new_scratch();
  co_await copy_disk(snapshot.at("scratch").get(), parts.scratch.get());
  parts.memory_bytes = shape.memory_mb * kMiB;
  auto machine = co_await launch(std::move(command), media, std::move(parts));

  std::string problem = "QEMU did not answer";
  try {
    const bool resumed = co_await within(kRestoreTime, machine->resume(snapshot.at("state").get()));
    if (resumed) co_return machine;
  } catch (const Error& error) {
    if (error.fault() != Fault::BootFailed) throw;
    problem = error.what();
  }
  const std::string finding = co_await machine->autopsy();
  fail(Fault::BootFailed, "the snapshot did not load: ", finding.empty() ? problem : finding);
}

}  // namespace

Task<std::unique_ptr<Backend>> open(const jail::Jail& jail, image::Store& store,
                                    const Assets& assets, Options options) {
  Installation qemu = co_await find_qemu(store, options.program);
  auto no_kvm = kvm_obstacle(jail.is_root());
  if (!no_kvm && !options.allow_kvm) {
    no_kvm = Gap{Layer::Kvm, "the setting `kvm` is false", "remove that setting"};
  }
  co_return std::make_unique<QemuBackend>(jail, store, assets, std::move(qemu), std::move(no_kvm));
}

}  // namespace cloche::backend::qemu
