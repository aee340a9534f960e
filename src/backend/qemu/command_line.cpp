#include "backend/qemu/command_line.h"

#include "backend/common/boot_files.h"
#include "base/text.h"

namespace cloche::backend::qemu {
namespace {

constexpr uint64_t kTranslationCacheMb = 128;
constexpr uint64_t kVmmMemoryMb = 256;  // QEMU's own memory, and page cache for its disks.
constexpr uint32_t kVmmThreads = 96;    // Up to 64 of them serve the disks.

}  // namespace

CommandLine::CommandLine(const Installation& qemu, bool kvm, Shape shape)
    : qemu_(qemu), kvm_(kvm), shape_(shape) {
  add({qemu.program, "-nodefaults", "-no-user-config", "-display", "none", "-no-reboot"});
  // The jail's filter must allow the exec that starts QEMU. QEMU's own filter then forbids exec
  // too.
  add({"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny"});
  add({"-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console"});
  add_machine();
  grant_installation();
  spec_.plan.largest_file = shape.memory_mb * kMiB;
  spec_.limits = {.memory_bytes = (shape.memory_mb + kTranslationCacheMb + kVmmMemoryMb) * kMiB,
                  .millicpus = (shape.cpus + 1) * 1000,
                  .tasks = shape.cpus + kVmmThreads};
}

void CommandLine::add(std::initializer_list<std::string> arguments) {
  spec_.plan.argv.insert(spec_.plan.argv.end(), arguments);
}

void CommandLine::add_machine() {
  if (kIsX86) {
    // ACPI stays on: Debian's kernel finds virtio-mmio devices in no other way.
    // With the old PIC, a stray timer interrupt crashes many boots on QEMU 10.
    add({"-machine", "microvm,memory-backend=ram,pic=off,pit=off,rtc=on"});
    // Under emulation, five-level paging makes each page walk longer, and "fast" string
    // instructions move one byte at a time.
    std::string emulated = "max,la57=off,erms=off,fsrm=off";
    if (!qemu_.emulates_avx2()) emulated += ",avx2=off,vaes=off";
    add({"-cpu", kvm_ ? "host" : emulated});
  } else {
    add({"-machine", cat("virt,memory-backend=ram,gic-version=", kvm_ ? "host" : "3")});
    add({"-cpu", kvm_ ? "host" : "neoverse-n1"});
  }
  add({"-accel", kvm_ ? "kvm" : cat("tcg,tb-size=", kTranslationCacheMb)});
  add({"-smp", cat(shape_.cpus), "-m", cat(shape_.memory_mb, 'M')});
  add({"-global", "virtio-mmio.force-legacy=false"});
  // The guest tells QEMU of the memory that it has freed, which goes back to the host.
  add({"-device", "virtio-balloon-device,free-page-reporting=on"});
}

void CommandLine::grant_installation() {
  auto& paths = spec_.plan.readable_paths = qemu_.paths();
  const fs::path prefix = qemu_.program.parent_path().parent_path();
  for (const char* part : {"share/qemu", "share/seabios"}) paths.push_back(prefix / part);
  spec_.plan.devices = {"/dev/null", "/dev/urandom"};
  if (kvm_) Kvm::grant(spec_);
}

void CommandLine::add_private_memory() {
  add({"-object", cat("memory-backend-ram,id=ram,size=", shape_.memory_mb, 'M')});
}

void CommandLine::add_shared_memory(int file) {
  add({"-object", cat("memory-backend-file,id=ram,size=", shape_.memory_mb,
                      "M,share=on,mem-path=", spec_.pass_writable(file))});
}

void CommandLine::add_snapshot_memory(int file, int shim) {
  const std::string path = spec_.pass_readable(file);
  spec_.plan.env = {"LD_PRELOAD=" + spec_.pass_readable(shim), "CLOCHE_READ_ONLY=" + path};
  add({"-object",
       cat("memory-backend-file,id=ram,size=", shape_.memory_mb, "M,share=off,mem-path=", path)});
}

void CommandLine::add_kernel(int kernel, int initramfs) {
  std::string options = kernel_options();
  options += kIsX86 ? " console=ttyS0 earlyprintk=ttyS0 reboot=t" : " console=ttyAMA0";
  // An emulated guest is too slow to calibrate its clock, and hangs in the attempt.
  if (kIsX86 && !kvm_)
    options += cat(" tsc=reliable no_timer_check tsc_early_khz=", measure_tsc_khz());
  add({"-kernel", spec_.pass_readable(kernel), "-initrd", spec_.pass_readable(initramfs)});
  add({"-append", options});
}

void CommandLine::add_incoming(int kernel) {
  add({"-incoming", "defer"});
  // A clone needs the option ROM that -kernel would add. Naming the ROM is faster.
  if (kIsX86) {
    add({"-option-rom", "pvh.bin"});
  } else {
    add({"-kernel", spec_.pass_readable(kernel)});
  }
}

void CommandLine::add_read_only_disk(const std::string& role, int file) {
  add_disk(role, spec_.pass_readable(file), "readonly=on");
}

void CommandLine::add_scratch_disk(int file) {
  // The disk dies with the run, so there is nothing for a flush to protect.
  add_disk("scratch", spec_.pass_writable(file), "cache=unsafe,discard=unmap");
  spec_.plan.largest_file = std::max<uint64_t>(spec_.plan.largest_file, status_of(file).st_size);
}

void CommandLine::add_disk(const std::string& role, const std::string& path,
                           std::string_view options) {
  // By default a restore would flush the file and drop it from the host's page cache.
  add({"-drive", cat("id=", role, ",file=", path, ",format=raw,if=none,file.locking=off,", options,
                     ",file.drop-cache=off,werror=report,rerror=report")});
  add({"-device", cat("virtio-blk-device,drive=", role, ",serial=", role)});
}

void CommandLine::add_channel(int socket) {
  add({"-chardev", cat("socket,id=channel,fd=", spec_.pass(socket))});
  add({"-device", "virtio-serial-device,max_ports=2"});
  add({"-device", "virtserialport,chardev=channel,name=cloche"});
}

void CommandLine::add_monitor(int socket) {
  add({"-chardev", cat("socket,id=monitor,fd=", spec_.pass(socket))});
  add({"-qmp", "chardev:monitor"});
}

}  // namespace cloche::backend::qemu
