#include "scheduler/checkpoint_store.h"

namespace cloche {
namespace {

constexpr int64_t kCopies = 2;      // What a sandbox has written is copied before it is trusted.
constexpr uint64_t kStateMb = 128;  // Of a VMM's devices, or of gVisor's kernel.
constexpr int64_t kSecondsToMakeRoom = 60;

constexpr std::string_view kCheckpoint = "a checkpoint";

// Freeing a large file takes the kernel tens of milliseconds.
Task<> delete_files(store::Files files) {
  co_await off_thread([&] { files.clear(); });
}

}  // namespace

Task<std::unique_ptr<backend::Machine>> SavedMachine::restore() const {
  if (const auto entry = unverified) {
    bool is_intact = false;
    co_await off_thread([&] { is_intact = entry->matches_checksums(); });
    if (!is_intact) fail(Fault::ChecksumMismatch, "the saved checkpoint is damaged; discard it");
    unverified.reset();
  }
  co_return co_await hardware->restore(files);
}

// A VM also saves the memory that it shares with its snapshot, which the host does not count.
int64_t CheckpointStore::room_needed_mb(const Sandbox& sandbox) {
  const Hardware& hardware = *sandbox.hardware();
  const backend::Machine& machine = *sandbox.machine();
  const uint64_t measured_mb = hardware.size.is_exact ? machine.memory_kb() / kKiB : 0;
  const uint64_t memory_mb = measured_mb > 0 ? measured_mb : hardware.size.shape().memory_mb;
  return kCopies * static_cast<int64_t>(memory_mb + kStateMb + (machine.disk_bytes() / kMiB));
}

Task<std::shared_ptr<const SavedMachine>> CheckpointStore::save(Sandbox& sandbox,
                                                                const Tenant& owner, int64_t own_mb,
                                                                std::string name) {
  const uint64_t allowed = quota_left(owner);
  auto saved = std::make_unique<SavedMachine>();
  saved->hardware = sandbox.hardware();
  const int64_t room_mb = std::min(admission_.disk_for(owner) + own_mb, room_needed_mb(sandbox));
  const uint64_t fitting = room_mb * kMiB / kCopies;
  const bool takes_memory = saved->hardware->backend->capabilities().saves_through_memory;
  const auto reservation = admission_.take(
      owner, {.memory_mb = takes_memory ? saved->hardware->size.shape().memory_mb : 0,
              .disk_mb = std::max<int64_t>(room_mb - own_mb, 0)});
  try {
    saved->files = co_await sandbox.copy(store_, std::min(allowed, fitting));
  } catch (const Error& error) {
    if (error.fault() != Fault::TooLarge) throw;
    if (allowed <= fitting) check_quota(owner, UINT64_MAX, kCheckpoint);
    throw Error(
        Fault::Busy,
        cat("a checkpoint does not fit: the cache's disk has ", fitting / kMiB, " MB for the key ",
            quote(owner.name), "; discard checkpoints, close sessions, or make room on it"),
        kSecondsToMakeRoom);
  }
  check_quota(owner, store::size_of(saved->files),
              kCheckpoint);  // Another may have been made meanwhile.
  co_return share(std::move(saved), owner, name);
}

std::shared_ptr<const SavedMachine> CheckpointStore::load(SharedHardware hardware,
                                                          const store::Entry& entry,
                                                          const Tenant& owner,
                                                          const std::string& name) {
  auto saved = std::make_unique<SavedMachine>();
  saved->hardware = std::move(hardware);
  saved->unverified = entry;
  for (const auto& [part, file] : entry.files()) saved->files[part] = reopen(file.get());
  return share(std::move(saved), owner, name);
}

std::shared_ptr<const SavedMachine> CheckpointStore::share(std::unique_ptr<SavedMachine> saved,
                                                           const Tenant& owner,
                                                           const std::string& name) {
  saved->bytes = store::size_of(saved->files);
  saved->charge = charge(owner.name, name, saved->bytes);
  return {saved.release(), [this](SavedMachine* unused) {
            const std::unique_ptr<SavedMachine> last(unused);
            deletions_.start(delete_files(std::move(last->files)));
          }};
}

Charge CheckpointStore::charge(const std::string& tenant, const std::string& name, uint64_t bytes) {
  const auto place = charges_.try_emplace({tenant, name}).first;
  if (Charge existing = place->second.lock()) return existing;
  const auto megabytes = static_cast<int64_t>(bytes / kMiB);
  bytes_of_[tenant] += bytes;
  admission_.add_stored(tenant, megabytes);
  Charge made(this, [=, this](const void* /*store*/) {
    bytes_of_[tenant] -= bytes;
    admission_.add_stored(tenant, -megabytes);
    charges_.erase(place);
  });
  place->second = made;
  return made;
}

uint64_t CheckpointStore::quota_left(const Tenant& owner) {
  const uint64_t most = owner.quota.max_checkpoint_mb * kMiB;
  return most - std::min(most, bytes_of_[owner.name]);
}

void CheckpointStore::check_quota(const Tenant& owner, uint64_t bytes, std::string_view what) {
  if (bytes <= quota_left(owner)) return;
  fail(Fault::QuotaExceeded, what, " does not fit: the key ", quote(owner.name), " uses ",
       bytes_of_[owner.name] / kMiB, " of its ", owner.quota.max_checkpoint_mb,
       " MB (max_checkpoint_mb); discard checkpoints, or close sessions, each of which also holds "
       "the one that it last woke or started from");
}

}  // namespace cloche
