#include "backend/qemu/machine.h"

#include <unistd.h>

#include "backend/boot_files.h"
#include "backend/qemu/migration.h"
#include "base/error.h"

namespace cloche::backend::qemu {
namespace {

constexpr size_t kLargestState = 256 * kMiB;
constexpr Duration kMonitorTime = 60s;
constexpr uint64_t kSlowestCopy = 8 * kMiB;  // In a second.

Task<> collect(int socket, int file) {
  for (size_t size = 0; size < kLargestState;) {
    const std::string bytes = co_await read_next(socket);
    if (bytes.empty()) co_return;
    write_all(file, bytes, "a snapshot");
    size += bytes.size();
  }
}

Task<> deliver(int file, Fd socket) {
  const std::string state = read_at(file, 0, status_of(file).st_size);
  co_await write_fully(socket.get(), state);  // If QEMU hangs up, its monitor tells.
}

}  // namespace

// With x-ignore-shared, a migration carries the devices and leaves shared memory to its file.
QemuMachine::QemuMachine(jail::Inmate vmm, Parts parts)
    : JailedMachine("QEMU", "qemu-system", std::move(vmm), std::move(parts.channel)),
      parts_(std::move(parts)),
      monitor_(std::move(parts_.monitor)) {
  monitor_.send("migrate-set-capabilities",
                R"({"capabilities":[{"capability":"x-ignore-shared","state":true}]})");
}

// Returns our end of the stream.
Fd QemuMachine::begin_migration(std::string_view command) {
  SocketPair stream = make_socket_pair();
  monitor_.send("getfd", R"({"fdname":"state"})", stream.theirs.get());
  monitor_.send(command, R"({"uri":"fd:state"})");
  return std::move(stream.ours);
}

// True if it succeeded.
Task<bool> QemuMachine::until_migration_ends() {
  while (true) {
    monitor_.send("query-migrate");
    auto migration = co_await monitor_.answer();
    monitor_.send("query-status");
    auto machine = co_await monitor_.answer();
    const auto& status = migration["status"];
    const bool is_over = status.is_null() || status == "completed" || status == "failed";
    if (is_over && machine["status"] != "finish-migrate") co_return status == "completed";
    co_await sleep_for(1ms);
  }
}

// The guest is not stopped first, so a clone starts to run as soon as its state has loaded.
Task<image::Files> QemuMachine::save() {
  const Fd stream = begin_migration("migrate");
  co_await monitor_.answer();
  image::Files files;
  files["state"] = memory_file("state");
  co_await collect(stream.get(), files["state"].get());
  const bool is_whole = co_await until_migration_ends();
  if (!is_whole) fail(Fault::BootFailed, "QEMU could not save the VM");

  inmate().stop();  // From here on, nothing can write to these files.
  files["memory"] = std::move(parts_.memory);
  files["scratch"] = std::move(parts_.scratch);
  co_return files;
}

Task<image::Files> QemuMachine::copy(const image::Store& store, uint64_t most_bytes) {
  image::Files files;
  for (const char* name : {"memory", "state", "scratch"}) files[name] = store.unnamed_file();
  co_await followed_by(copy_into(files, most_bytes), carry_on());
  protect(files);
  co_return files;
}

// QEMU stops the guest when it has sent the last of it, and so the disk is of the same moment.
Task<> QemuMachine::copy_into(image::Files& files, uint64_t most_bytes) {
  const uint64_t disk = disk_bytes();
  if (disk > most_bytes) fail(Fault::TooLarge, "the VM is too large to save");
  const MigrationParts parts{files["memory"].get(), files["state"].get()};
  check(ftruncate(parts.memory, static_cast<off_t>(parts_.memory_bytes)), "write a checkpoint");
  // The defaults are for a network: a limit on the rate, and many passes to keep the pause short.
  monitor_.send("migrate-set-parameters",
                R"({"max-bandwidth":1099511627776,"downtime-limit":2000000})");
  const Fd stream = begin_migration("migrate");
  co_await within(kMonitorTime, monitor_.answer());  // A refusal throws.
  const Duration patience = kMonitorTime + (parts_.memory_bytes / kSlowestCopy * 1s);
  co_await off_thread([&] { split_migration(stream.get(), parts, most_bytes - disk, patience); });
  const auto is_whole = co_await within(kMonitorTime, until_migration_ends());
  if (is_whole != true) fail(Fault::BootFailed, "QEMU could not save the VM");
  co_await copy_disk(parts_.scratch.get(), files["scratch"].get());
}

// If it fails, the agent will not answer, which tells.
Task<> QemuMachine::carry_on() {
  co_await within(kMonitorTime, until_migration_ends());
  monitor_.send("cont");
}

Task<> QemuMachine::resume(int state) {
  co_await both(deliver(state, begin_migration("migrate-incoming")),
                monitor_.until_event("RESUME"));
}

Task<> QemuMachine::end() {
  co_await inmate().end();
  // The host takes its time to free a scratch disk that was filled.
  co_await free_off_thread([this] { parts_.scratch.close(); });
}

}  // namespace cloche::backend::qemu
