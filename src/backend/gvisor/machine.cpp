#include "backend/gvisor/machine.h"

#include <unistd.h>

#include "backend/boot_files.h"
#include "backend/gvisor/launch.h"
#include "base/error.h"

namespace cloche::backend::gvisor {
namespace {

constexpr Duration kCheckpointTime = 60s;
constexpr uint64_t kSlowestCheckpoint = 8 * kMiB;  // In a second.
constexpr uint64_t kLargestFreedAtOnce = kMiB;

// The sandbox has written those files, and could have kept them open. So a snapshot is a copy.
image::Files copy_out(const fs::path& folder, const image::Store& store, uint64_t most_bytes) {
  image::Files originals;
  uint64_t bytes = 0;
  for (const fs::path& path : fs::directory_iterator(folder)) {
    const Fd& file = originals[path.filename()] =
        open_file(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    bytes += status_of(file.get()).st_size;
    fs::remove(path);
  }
  if (bytes > most_bytes) fail(Fault::TooLarge, "the sandbox is too large to save");
  image::Files copies;
  for (const auto& [name, file] : originals)
    copy_sparse(file.get(), (copies[name] = store.unnamed_file()).get(), "a checkpoint");
  return copies;
}

}  // namespace

GvisorMachine::GvisorMachine(const Host& host, jail::Inmate inmate, Parts parts)
    : JailedMachine("gVisor", "panic: ", std::move(inmate), std::move(parts.channel)),
      host_(host),
      parts_(std::move(parts)) {}

Task<image::Files> GvisorMachine::save() {
  const image::Workspace work = host_.cache.workspace();
  co_await checkpoint_into(work.path());
  co_await end();
  image::Files files;
  co_await off_thread([&] { files = copy_out(work.path(), host_.cache, UINT64_MAX); });
  co_return files;
}

Task<image::Files> GvisorMachine::copy(const image::Store& store, uint64_t most_bytes) {
  // runsc cannot be told to stop at a size.
  if (disk_bytes() + (memory_kb() * kKiB) > most_bytes)
    fail(Fault::TooLarge, "the sandbox is too large to save");
  const image::Workspace work = store.workspace();
  co_await checkpoint_into(work.path());
  image::Files files;
  co_await off_thread([&] { files = copy_out(work.path(), store, most_bytes); });
  protect(files);
  co_return files;
}

Task<> GvisorMachine::checkpoint_into(const fs::path& folder) {
  jail::Visit visit{
      .argv = runsc_command(parts_.has_gofer), .folder = folder, .target = "/tmp/out"};
  visit.argv.insert(visit.argv.end(), {"checkpoint", "--leave-running", "--compression=none",
                                       "--exclude-committed-zero-pages",
                                       "--image-path=" + visit.target, kSandboxName});
  const uint64_t most = (parts_.shape.memory_mb * kMiB) + disk_bytes();
  std::optional<std::string> failure = "it took too long";
  co_await within(kCheckpointTime + (most / kSlowestCheckpoint * 1s),
                  assign(failure, host_.jail.visit(inmate(), visit)));
  if (!failure) co_return;
  fail(Fault::BootFailed, "gVisor could not save the sandbox (", *failure,
       "); check that the cache's disk has room");
}

// The host takes its time to free a scratch file that was filled.
Task<> GvisorMachine::end() {
  co_await inmate().end();
  if (parts_.scratch && disk_bytes() > kLargestFreedAtOnce)
    co_await free_off_thread([this] { parts_.scratch.close(); });
}

}  // namespace cloche::backend::gvisor
