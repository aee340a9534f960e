#include "backend/qemu/machine.h"

#include <unistd.h>

#include "backend/common/boot_files.h"
#include "backend/qemu/migration.h"
#include "base/error.h"

namespace cloche::backend::qemu {
namespace {

constexpr size_t kLargestState = 256 * kMiB;
constexpr Duration kMonitorTime = 60s;
constexpr uint64_t kSlowestCopy = 8 * kMiB;  // Bytes per second.

Task<> receive_state(int socket, int file) {
  for (size_t size = 0; size < kLargestState;) {
    const std::string bytes = co_await read_next(socket);
    if (bytes.empty()) co_return;
    write_all(file, bytes, "a snapshot");
    size += bytes.size();
  }
}

Task<> send_state(int file, Fd socket) {
  const std::string state = read_at(file, 0, status_of(file).st_size);
  co_await write_fully(socket.get(), state);  // If QEMU hangs up, the monitor reports it.
}

}  // namespace

// With x-ignore-shared, a migration carries the devices and leaves shared memory to its file.
QemuMachine::QemuMachine(jail::JailedProcess vmm, Resources resources)
    : JailedMachine("QEMU", "qemu-system", std::move(vmm), std::move(resources.channel)),
      resources_(std::move(resources)),
      monitor_(std::move(resources_.monitor)) {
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

// True if the migration succeeded.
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
Task<store::Files> QemuMachine::save() {
  const Fd stream = begin_migration("migrate");
  co_await monitor_.answer();
  store::Files files;
  files["state"] = memory_file("state");
  co_await receive_state(stream.get(), files["state"].get());
  const bool is_whole = co_await until_migration_ends();
  if (!is_whole) fail(Fault::BootFailed, "QEMU could not save the VM");

  jailed().stop();  // From here on, nothing can write to these files.
  files["memory"] = std::move(resources_.memory);
  files["scratch"] = std::move(resources_.scratch);
  co_return files;
}

Task<store::Files> QemuMachine::copy(const store::Store& store, uint64_t most_bytes) {
  store::Files files;
  for (const char* name : {"memory", "state", "scratch"}) files[name] = store.unnamed_file();
  co_await followed_by(copy_into(files, most_bytes), resume());
  protect(files);
  co_return files;
}

// QEMU pauses the guest at the end of the migration, so the disk matches the memory.
Task<> QemuMachine::copy_into(store::Files& files, uint64_t most_bytes) {
  const uint64_t disk = disk_bytes();
  if (disk > most_bytes) fail(Fault::TooLarge, "the VM is too large to save");
  const MigrationFiles outputs{files["memory"].get(), files["state"].get()};
  check(ftruncate(outputs.memory, static_cast<off_t>(resources_.memory_bytes)),
        "write a checkpoint");
  // The defaults are for a network: a limit on the rate, and many passes to keep the pause short.
  monitor_.send("migrate-set-parameters",
                R"({"max-bandwidth":1099511627776,"downtime-limit":2000000})");
  const Fd stream = begin_migration("migrate");
  co_await within(kMonitorTime, monitor_.answer());  // A refusal throws.
  const Duration timeout = kMonitorTime + (resources_.memory_bytes / kSlowestCopy * 1s);
  co_await off_thread([&] { split_migration(stream.get(), outputs, most_bytes - disk, timeout); });
  const auto is_whole = co_await within(kMonitorTime, until_migration_ends());
  if (is_whole != true) fail(Fault::BootFailed, "QEMU could not save the VM");
  co_await copy_disk(resources_.scratch.get(), files["scratch"].get());
}

// If resuming fails, the caller finds that the agent is silent.
Task<> QemuMachine::resume() {
  co_await within(kMonitorTime, until_migration_ends());
  monitor_.send("cont");
}

Task<> QemuMachine::load_state(int state) {
  co_await both(send_state(state, begin_migration("migrate-incoming")),
                monitor_.until_event("RESUME"));
}

Task<> QemuMachine::end() {
  co_await jailed().end();
  // Freeing a full scratch disk is slow.
  co_await off_thread([this] { resources_.scratch.close(); });
}

}  // namespace cloche::backend::qemu
