#include "sandbox/snapshots.h"

namespace cloche {
namespace {

// Standard modules load in less time than a snapshot takes to make, and come in many combinations.
constexpr int kUsesNeeded = 3;
constexpr int kMostStandardSets = 16;
constexpr size_t kMostCountedSets = 1000;

constexpr Duration kTrustedImportTime = 3min;
constexpr Duration kRetryAfterSideEffect = 24h;
constexpr Duration kRetryAfterFailure = 10min;
constexpr uint64_t kLeastRoom = 2048 * kMiB;

}  // namespace

Snapshots::Snapshots(store::Store& cache, std::string assets_digest, Progress progress,
                     std::function<Task<>(const SandboxSpec&)> before_boot)
    : cache_(cache),
      assets_digest_(std::move(assets_digest)),
      progress_(std::move(progress)),
      before_boot_(std::move(before_boot)) {}

Task<std::unique_ptr<Sandbox>> Snapshots::boot(SharedHardware hardware, const SandboxSpec& spec,
                                               bool savable) {
  auto machine =
      co_await hardware->backend->boot(hardware->media(), hardware->size.shape(), savable);
  auto sandbox = std::make_unique<Sandbox>(hardware, std::move(machine));
  co_await sandbox->handshake();
  co_await sandbox->mount(spec.root);
  if (hardware->layer) co_await sandbox->attach(spec.registry());
  const wire::Prepare interpreter{.language = spec.language, .warm = savable};
  co_await sandbox->prepare(hardware->size.limits(), interpreter);
  // The time sent in the first handshake became stale during the boot.
  co_await sandbox->handshake();
  co_return sandbox;
}

Task<std::unique_ptr<Sandbox>> Snapshots::restore(SharedHardware hardware, const SandboxSpec& spec,
                                                  const Imports& imports, Start& start) {
  std::unique_ptr<Sandbox> sandbox;
  const store::Key key = key_for(*hardware, spec, imports);
  if (imports && should_use_snapshot(key, imports)) {
    const store::Build make = [&] { return make_with(imports, key, hardware, spec, start); };
    try {
      sandbox = co_await restore_from(hardware, key, make);
      sandbox->imports = imports;
    } catch (const Error& error) {
      if (error.fault() == Fault::IsolationUnavailable) throw;
      if (!cache_.is_deferred(key.name())) {
        cache_.defer(key.name(), kRetryAfterFailure);
        progress_(cat("the code will do its own imports for now: ", error.what()));
      }
    }
  }
  if (!sandbox) sandbox = co_await restore_base(hardware, spec, start);
  if (start == Start::None) start = Start::Snapshot;
  co_return sandbox;
}

store::Key Snapshots::key_for(const Hardware& hardware, const SandboxSpec& spec,
                              const Imports& imports) const {
  const std::string size =
      cat(name_of(spec.language), ", ", hardware.size.label(), spec.root ? ", root" : "");
  std::string label = size;
  if (!spec.packages.empty()) label += ", with " + printable(join(spec.packages, ", "), 80);
  if (imports) label += ", " + imports.label();
  return {"snapshot",
          cat(hardware.image.id(), hardware.layer ? hardware.layer->id() : "", assets_digest_,
              hardware.backend->fingerprint(), size, hardware.size.shape().memory_mb,
              imports.identity()),
          label};
}

bool Snapshots::should_use_snapshot(const store::Key& key, const Imports& imports) {
  if (cache_.is_deferred(key.name())) return false;
  if (cache_.find(key)) {
    uses_.erase(key.name());  // If it is evicted, it can be earned again.
    return true;
  }
  if (std::min(cache_.spare_bytes(), cache_.capacity()) < kLeastRoom) return false;
  if (imports.kind != Imports::Kind::Standard) return true;
  if (uses_.size() == kMostCountedSets) uses_.clear();
  // Runs that come while the snapshot is being made are quicker without it.
  return ++uses_[key.name()] == kUsesNeeded && standard_sets_made_++ < kMostStandardSets;
}

// No code has run when a restore fails, so it is safe to make the snapshot again and retry.
Task<std::unique_ptr<Sandbox>> Snapshots::restore_from(SharedHardware hardware, store::Key key,
                                                       store::Build make) {
  for (bool is_retry = false;; is_retry = true) {
    const auto snapshot = std::make_shared<store::Entry>();
    *snapshot = co_await cache_.obtain(key, make);
    try {
      auto machine = co_await hardware->restore(snapshot->files());
      auto sandbox = std::make_unique<Sandbox>(hardware, std::move(machine), snapshot);
      co_await sandbox->handshake();
      co_return sandbox;
    } catch (const Error& error) {
      if (error.fault() != Fault::BootFailed) throw;
      cache_.discard(*snapshot);
      if (is_retry) throw;
      progress_("the cached snapshot does not work, so it will be made again");
    }
  }
}

Task<std::unique_ptr<Sandbox>> Snapshots::restore_base(const SharedHardware& hardware,
                                                       const SandboxSpec& spec, Start& start) {
  return restore_from(hardware, key_for(*hardware, spec, kNoImports),
                      [=, this, &spec, &start] { return make_base(hardware, spec, start); });
}

Task<store::Files> Snapshots::make_base(SharedHardware hardware, const SandboxSpec& spec,
                                        Start& start) {
  co_await before_boot_(spec);
  progress_(cat("booting once to make a snapshot: ", key_for(*hardware, spec, kNoImports).label,
                ", on ", hardware->backend->description()));
  start = Start::Boot;
  const auto sandbox = co_await boot(hardware, spec, true);
  co_return co_await sandbox->save();
}

// The sandbox gets nothing of the request but these statements.
Task<store::Files> Snapshots::make_with(const Imports& imports, const store::Key& key,
                                        SharedHardware hardware, const SandboxSpec& spec,
                                        Start& start) {
  if (cache_.is_deferred(key.name())) fail(Fault::BootFailed, "another run has just tried");
  const auto sandbox = co_await restore_base(hardware, spec, start);
  if (imports.kind >= Imports::Kind::Known)
    progress_(cat("importing once to make a snapshot: ", key.label));
  const Duration timeout =
      imports.kind == Imports::Kind::Unknown ? imports.timeout : kTrustedImportTime;
  const auto side_effect = co_await within(timeout, sandbox->preload(imports.message()));
  if (!side_effect) fail(Fault::BootFailed, "they took too long");
  if (!side_effect->empty()) {
    cache_.defer(key.name(), kRetryAfterSideEffect);
    progress_(cat("the code will do its own imports each time: ", printable(*side_effect)));
    fail(Fault::BootFailed, "they have side effects");
  }
  co_return co_await sandbox->save_copy(cache_);
}

}  // namespace cloche
