#include "engine/vault.h"

namespace cloche {
namespace {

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

Task<std::shared_ptr<const SavedVm>> Vault::save(Sandbox& sandbox, const Tenant& owner) {
  uint64_t& used = bytes_of_[owner.name];
  const uint64_t most = owner.quota.max_checkpoint_mb * kMiB;
  auto saved = std::make_unique<SavedVm>();
  saved->hardware = sandbox.hardware();
  try {
    saved->files = co_await sandbox.copy(store_, most - used);
  } catch (const Error& error) {
    if (error.fault() == Fault::TooLarge) refuse_to_save(owner, used);
    throw;
  }
  for (const auto& [name, file] : saved->files) saved->bytes += bytes_used_by(file.get());
  if (used + saved->bytes > most) refuse_to_save(owner, used);  // Another was made meanwhile.
  used += saved->bytes;
  const auto release = [this, &used](SavedVm* unused) {
    const std::unique_ptr<SavedVm> last(unused);
    used -= last->bytes;
    deletions_.start(delete_files(std::move(last->files)));
  };
  co_return std::shared_ptr<SavedVm>(saved.release(), release);
}

}  // namespace cloche
