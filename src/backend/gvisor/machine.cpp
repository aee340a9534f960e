#include "backend/gvisor/machine.h"

#include <unistd.h>

#include "backend/common/boot_files.h"
#include "backend/gvisor/launch.h"
#include "base/error.h"

namespace cloche::backend::gvisor {
namespace {

constexpr Duration kCheckpointTime = 60s;
constexpr uint64_t kSlowestCheckpoint = 8 * kMiB;  // Bytes per second.

// The sandbox has written those files, and could have kept them open. So a snapshot is a copy.
store::Files copy_out(const fs::path& folder, const store::Store& store, uint64_t most_bytes) {
  store::Files originals;
  uint64_t bytes = 0;
  for (const fs::path& path : fs::directory_iterator(folder)) {
    const Fd& file = originals[path.filename()] =
        open_file(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    bytes += status_of(file.get()).st_size;
    fs::remove(path);
  }
  if (bytes > most_bytes) fail(Fault::TooLarge, "the sandbox is too large to save");
  store::Files copies;
  for (const auto& [name, file] : originals)
    copy_sparse(file.get(), (copies[name] = store.unnamed_file()).get(), "a checkpoint");
  return copies;
}

}  // namespace

GvisorMachine::GvisorMachine(const Host& host, jail::JailedProcess jailed, Parts parts)
    : JailedMachine("gVisor", "panic: ", std::move(jailed), std::move(parts.channel)),
      host_(host),
      parts_(std::move(parts)) {}

Task<store::Files> GvisorMachine::save() {
  const store::Workspace work = host_.cache.workspace();
  co_await checkpoint_into(work.path());
  co_await end();
  store::Files files;
  co_await off_thread([&] { files = copy_out(work.path(), host_.cache, UINT64_MAX); });
  co_return files;
}

Task<store::Files> GvisorMachine::copy(const store::Store& store, uint64_t most_bytes) {
  // runsc cannot be told to stop at a size.
  if (disk_bytes() + (memory_kb() * kKiB) > most_bytes)
    fail(Fault::TooLarge, "the sandbox is too large to save");
  const store::Workspace work = store.workspace();
  co_await checkpoint_into(work.path());
  store::Files files;
  co_await off_thread([&] { files = copy_out(work.path(), store, most_bytes); });
  protect(files);
  co_return files;
}

Task<> GvisorMachine::checkpoint_into(const fs::path& folder) {
  jail::ContainerCommand command{
      .argv = runsc_command(parts_.has_gofer), .folder = folder, .target = "/tmp/out"};
  command.argv.insert(command.argv.end(), {"checkpoint", "--leave-running", "--compression=none",
                                           "--exclude-committed-zero-pages",
                                           "--image-path=" + command.target, kSandboxName});
  const uint64_t most = (parts_.shape.memory_mb * kMiB) + disk_bytes();
  std::optional<std::string> failure = "it took too long";
  co_await within(kCheckpointTime + (most / kSlowestCheckpoint * 1s),
                  assign(failure, host_.jail.exec_in(jailed(), command)));
  if (!failure) co_return;
  fail(Fault::BootFailed, "gVisor could not save the sandbox (", *failure,
       "); check that the cache's disk has room");
}

// The disk must be free again before it is promised to another sandbox.
Task<> GvisorMachine::end() {
  co_await jailed().end();
  if (parts_.scratch && disk_bytes() > kMiB)
    co_await off_thread([this] { parts_.scratch.close(); });
}

}  // namespace cloche::backend::gvisor
