#include "backend/firecracker/machine.h"

#include <sys/socket.h>
#include <unistd.h>

#include "backend/boot_files.h"
#include "backend/firecracker/api.h"
#include "base/error.h"

namespace cloche::backend::firecracker {
namespace {

constexpr Duration kResumeTime = 60s;
constexpr uint64_t kLeastMemory = 32 * kMiB;  // A guest has used more by the end of its boot.
constexpr Duration kSnapshotTime = 10min;

boost::json::object state(const char* name) { return {{"state", name}}; }

}  // namespace

Task<> FirecrackerMachine::start(std::vector<Call> calls) {
  for (Call& each : calls) co_await call(inmate().reach(kApiSocket), each.action, each.body);
  Fd line = co_await dial_guest(inmate().reach(kVsockSocket), kAgentPort);
  set_channel(std::move(line));
}

// It leaves the guest paused, so the disk is of the same moment. All of memory is written.
Task<> FirecrackerMachine::write_snapshot() {
  const fs::path api = inmate().reach(kApiSocket);
  const boost::json::object paths = {{"snapshot_path", parts_.state_path},
                                     {"mem_file_path", parts_.memory_path}};
  bool is_written = co_await within(kResumeTime, call(api, "PATCH /vm", state("Paused")));
  if (is_written)
    is_written = co_await within(kSnapshotTime, call(api, "PUT /snapshot/create", paths));
  if (!is_written) fail(Fault::BootFailed, "Firecracker did not save the VM in time");
}

// The files that the cache takes have holes for the zeros, and no VMM has had them.
Task<image::Files> FirecrackerMachine::save() {
  image::Files files;
  for (const char* name : {"memory", "state", "scratch"}) files[name] = memory_file(name);
  co_await copy_into(files, UINT64_MAX);
  co_await end();
  co_return files;
}

Task<image::Files> FirecrackerMachine::copy(const image::Store& store, uint64_t most_bytes) {
  if (disk_bytes() + kLeastMemory > most_bytes)
    fail(Fault::TooLarge, "the VM is too large to save");
  image::Files files;
  for (const char* name : {"memory", "state", "scratch"}) files[name] = store.unnamed_file();
  co_await followed_by(copy_into(files, most_bytes), carry_on());
  protect(files);
  co_return files;
}

Task<> FirecrackerMachine::copy_into(image::Files& files, uint64_t most_bytes) {
  co_await write_snapshot();
  uint64_t bytes = disk_bytes();
  co_await off_thread([&] {
    for_each_extent(reopen(parts_.memory.get()).get(),
                    [&](uint64_t, std::string_view data) { bytes += data.size(); });
  });
  if (bytes > most_bytes) fail(Fault::TooLarge, "the VM is too large to save");
  co_await copy_disk(parts_.state.get(), files["state"].get());
  co_await copy_disk(parts_.memory.get(), files["memory"].get());
  co_await copy_disk(parts_.scratch.get(), files["scratch"].get());
}

// A snapshot breaks the connection. If this fails, the agent will not answer, which tells.
Task<> FirecrackerMachine::carry_on() {
  co_await off_thread([this] { check(ftruncate(parts_.memory.get(), 0), "free a snapshot"); });
  const std::vector<Call> calls = {{"PATCH /vm", state("Resumed")}};
  shutdown(channel(), SHUT_RDWR);
  co_await within(kResumeTime, start(calls));
}

Task<> FirecrackerMachine::end() {
  co_await inmate().end();
  // The host takes its time to free files that were filled.
  co_await free_off_thread([this] { parts_ = Parts(); });
}

}  // namespace cloche::backend::firecracker
