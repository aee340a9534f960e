#include "engine/vault.h"

namespace cloche {
namespace {

constexpr int64_t kCopies = 2;      // What a sandbox has written is copied before it is trusted.
constexpr uint64_t kStateMb = 128;  // Of a VMM's devices, or of gVisor's kernel.
constexpr int64_t kSecondsToMakeRoom = 60;

[[noreturn]] void refuse_to_save(const Tenant& owner, uint64_t used) {
  fail(Fault::QuotaExceeded, "a checkpoint does not fit: the key ", quote(owner.name), " uses ",
       used / kMiB, " of its ", owner.quota.max_checkpoint_mb,
       " MB (max_checkpoint_mb); discard checkpoints, or close sessions, each of which also holds "
       "the one that it last woke or started from");
}

// Freeing a large file takes the kernel tens of milliseconds.
Task<> delete_files(image::Files files) {
  co_await free_off_thread([&] { files.clear(); });
}

}  // namespace

// A VM also saves the memory that it shares with its snapshot, which the host does not count.
int64_t Vault::room_needed_mb(const Sandbox& sandbox) {
  const Hardware& hardware = *sandbox.hardware();
  const backend::Machine& machine = *sandbox.machine();
  const uint64_t measured_mb = hardware.size.is_exact ? machine.memory_kb() / kKiB : 0;
  const uint64_t memory_mb = measured_mb > 0 ? measured_mb : hardware.size.shape().memory_mb;
  return kCopies * static_cast<int64_t>(memory_mb + kStateMb + (machine.disk_bytes() / kMiB));
}

Task<std::shared_ptr<const SavedVm>> Vault::save(Sandbox& sandbox, const Tenant& owner,
                                                 int64_t own_mb) {
  uint64_t& used = bytes_of_[owner.name];
  const uint64_t most = owner.quota.max_checkpoint_mb * kMiB;
  auto saved = std::make_unique<SavedVm>();
  saved->hardware = sandbox.hardware();
  const int64_t room_mb = std::min(admission_.disk_for(owner) + own_mb, room_needed_mb(sandbox));
  const uint64_t fitting = room_mb * kMiB / kCopies;
  const bool takes_memory = saved->hardware->backend->capabilities().saves_through_memory;
  const auto reservation = admission_.take(
      owner, {.memory_mb = takes_memory ? saved->hardware->size.shape().memory_mb : 0,
              .disk_mb = std::max<int64_t>(room_mb - own_mb, 0)});
  try {
    saved->files = co_await sandbox.copy(store_, std::min(most - used, fitting));
  } catch (const Error& error) {
    if (error.fault() != Fault::TooLarge) throw;
    if (most - used <= fitting) refuse_to_save(owner, used);
    throw Error(
        Fault::Busy,
        cat("a checkpoint does not fit: the cache's disk has ", fitting / kMiB, " MB for the key ",
            quote(owner.name), "; discard checkpoints, close sessions, or make room on it"),
        kSecondsToMakeRoom);
  }
  for (const auto& [name, file] : saved->files) saved->bytes += bytes_used_by(file.get());
  if (used + saved->bytes > most) refuse_to_save(owner, used);  // Another was made meanwhile.
  used += saved->bytes;
  admission_.add_stored(owner, static_cast<int64_t>(saved->bytes / kMiB));
  const auto release = [this, &used, owner](SavedVm* unused) {
    const std::unique_ptr<SavedVm> last(unused);
    used -= last->bytes;
    admission_.add_stored(owner, -static_cast<int64_t>(last->bytes / kMiB));
    deletions_.start(delete_files(std::move(last->files)));
  };
  co_return std::shared_ptr<SavedVm>(saved.release(), release);
}

}  // namespace cloche
