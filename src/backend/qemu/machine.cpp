#include "backend/qemu/machine.h"

#include "base/error.h"

namespace cloche::backend::qemu {
namespace {

constexpr size_t kLargestState = 256 * kMiB;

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

// With x-ignore-shared, a migration carries the devices and leaves memory to its file.
Qmp QemuMachine::prepare_migration(int socket) {
  Qmp monitor(std::move(parts_.monitor));
  monitor.send("migrate-set-capabilities",
               R"({"capabilities":[{"capability":"x-ignore-shared","state":true}]})");
  monitor.send("getfd", R"({"fdname":"state"})", socket);
  return monitor;
}

// The guest is not stopped first, so a clone starts to run as soon as its state has loaded.
Task<image::Files> QemuMachine::save() {
  SocketPair stream = make_socket_pair();
  Qmp monitor = prepare_migration(stream.theirs.get());
  stream.theirs.close();
  monitor.send("migrate", R"({"uri":"fd:state"})");
  co_await monitor.answer();
  image::Files files;
  files["state"] = memory_file("state");
  co_await collect(stream.ours.get(), files["state"].get());
  monitor.send("query-migrate");
  auto outcome = co_await monitor.answer();
  if (outcome["status"] != "completed") fail(Fault::BootFailed, "QEMU could not save the VM");

  vmm_.stop();  // From here on, nothing can write to these files.
  files["memory"] = std::move(parts_.memory);
  files["scratch"] = std::move(parts_.scratch);
  co_return files;
}

Task<> QemuMachine::resume(int state) {
  SocketPair stream = make_socket_pair();
  Qmp monitor = prepare_migration(stream.theirs.get());
  stream.theirs.close();
  monitor.send("migrate-incoming", R"({"uri":"fd:state"})");
  co_await both(deliver(state, std::move(stream.ours)), monitor.until_event("RESUME"));
}

Task<> QemuMachine::end() {
  co_await vmm_.end();
  // The host takes its time to free a scratch disk that was filled.
  co_await off_thread([this] { parts_.scratch.close(); });
}

Task<std::string> QemuMachine::autopsy() {
  const bool ended = co_await within(100ms, vmm_.until_ended());
  const int code = vmm_.stop();
  const std::string output = vmm_.output();
  const auto lines = split(trim(output), '\n');
  for (const char* sign : {"agent: ", "Kernel panic", "qemu-system"}) {
    for (const auto line : lines) {
      if (line.find(sign) != std::string_view::npos) co_return printable(trim(line));
    }
  }
  if (!ended || code == 0) co_return "";
  co_return code > 128 ? cat("QEMU got signal ", code - 128) : printable(lines.back());
}

}  // namespace cloche::backend::qemu
