#include "engine/snapshots.h"

#include "engine/sizing.h"

namespace cloche {
namespace {

// Standard modules load in less time than a snapshot takes to make, and come in many combinations.
constexpr int kSightingsNeeded = 3;
constexpr int kMostStandardSets = 16;
constexpr size_t kMostSightings = 1000;

constexpr Duration kTrustedImportTime = 3min;
constexpr Duration kAfterObjection = 24h;
constexpr Duration kAfterMishap = 10min;
constexpr uint64_t kLeastRoom = 2048 * kMiB;

}  // namespace

Snapshots::Snapshots(image::Store& cache, std::string assets_digest, Progress progress,
                     std::function<Task<>(const Request&)> before_boot)
    : cache_(cache),
      assets_digest_(std::move(assets_digest)),
      progress_(std::move(progress)),
      before_boot_(std::move(before_boot)) {}

Task<std::unique_ptr<Sandbox>> Snapshots::boot(SharedHardware hardware, const Request& request,
                                               bool savable) {
  auto machine =
      co_await hardware->backend->boot(hardware->media(), hardware->size.shape(), savable);
  auto sandbox = std::make_unique<Sandbox>(hardware, std::move(machine));
  co_await sandbox->greet();
  if (hardware->layer) co_await sandbox->attach(request.registry());
  const wire::Prepare interpreter{.language = request.language, .warm = savable};
  co_await sandbox->prepare(hardware->size.limits(), interpreter);
  // The time in the first greeting grew old during the boot.
  co_await sandbox->greet();
  co_return sandbox;
}

Task<std::unique_ptr<Sandbox>> Snapshots::restore(SharedHardware hardware, const Request& request,
                                                  const Imports& imports, Start& start) {
  std::unique_ptr<Sandbox> sandbox;
  const image::Key key = key_for(*hardware, request, imports);
  if (imports && is_worth_having(key, imports)) {
    const image::Build make = [&] { return make_with(imports, key, hardware, request, start); };
    try {
      sandbox = co_await restore_from(hardware, key, make);
      sandbox->imports = imports;
    } catch (const Error& error) {
      if (error.fault() == Fault::IsolationUnavailable) throw;
      if (!cache_.is_put_off(key.name())) {
        cache_.put_off(key.name(), kAfterMishap);
        progress_(cat("the code will do its own imports for now: ", error.what()));
      }
    }
  }
  if (!sandbox) sandbox = co_await restore_base(hardware, request, start);
  if (start == Start::None) start = Start::Snapshot;
  co_return sandbox;
}

image::Key Snapshots::key_for(const Hardware& hardware, const Request& request,
                              const Imports& imports) const {
  const std::string size = cat(name_of(request.language), ", ", hardware.size.label());
  std::string label = size;
  if (!request.packages.empty()) label += ", with " + printable(join(request.packages, ", "), 80);
  if (imports) label += ", " + imports.label();
  return {"snapshot",
          cat(hardware.image.id(), hardware.layer ? hardware.layer->id() : "", assets_digest_,
              hardware.backend->fingerprint(), size, hardware.size.shape().memory_mb,
              imports.identity()),
          label};
}

bool Snapshots::is_worth_having(const image::Key& key, const Imports& imports) {
  if (cache_.is_put_off(key.name())) return false;
  if (cache_.find(key)) return true;
  if (std::min(cache_.spare_bytes(), cache_.capacity()) < kLeastRoom) return false;
  if (imports.kind != Imports::Kind::Standard) return true;
  if (sightings_.size() == kMostSightings) sightings_.clear();
  // Those who come while it is being made are better off without it.
  return ++sightings_[key.name()] == kSightingsNeeded && standard_sets_made_++ < kMostStandardSets;
}

// No code has run when a restore fails, so it is safe to make the snapshot again and retry.
Task<std::unique_ptr<Sandbox>> Snapshots::restore_from(SharedHardware hardware, image::Key key,
                                                       image::Build make) {
  for (bool is_retry = false;; is_retry = true) {
    const auto snapshot = std::make_shared<image::Entry>();
    *snapshot = co_await cache_.obtain(key, make);
    try {
      auto machine = co_await hardware->backend->restore(hardware->media(), hardware->size.shape(),
                                                         snapshot->files());
      auto sandbox = std::make_unique<Sandbox>(hardware, std::move(machine), snapshot);
      co_await sandbox->greet();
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
                                                       const Request& request, Start& start) {
  return restore_from(hardware, key_for(*hardware, request, kNoImports),
                      [=, this, &request, &start] { return make_base(hardware, request, start); });
}

Task<image::Files> Snapshots::make_base(SharedHardware hardware, const Request& request,
                                        Start& start) {
  co_await before_boot_(request);
  progress_(cat("booting once to make a snapshot: ", key_for(*hardware, request, kNoImports).label,
                ", on ", hardware->backend->description()));
  start = Start::Boot;
  const auto sandbox = co_await boot(hardware, request, true);
  co_return co_await sandbox->save();
}

// The VM gets nothing of the request but these statements.
Task<image::Files> Snapshots::make_with(const Imports& imports, const image::Key& key,
                                        SharedHardware hardware, const Request& request,
                                        Start& start) {
  if (cache_.is_put_off(key.name())) fail(Fault::BootFailed, "another run has just tried");
  const auto sandbox = co_await restore_base(hardware, request, start);
  if (imports.kind >= Imports::Kind::Familiar)
    progress_(cat("importing once to make a snapshot: ", key.label));
  const Duration patience =
      imports.kind == Imports::Kind::Unknown ? from_seconds(request.timeout) : kTrustedImportTime;
  const auto objection = co_await within(patience, sandbox->preload(imports.order()));
  if (!objection) fail(Fault::BootFailed, "they took too long");
  if (!objection->empty()) {
    cache_.put_off(key.name(), kAfterObjection);
    progress_(cat("the code will do its own imports each time: ", printable(*objection)));
    fail(Fault::BootFailed, "the guest objects");
  }
  co_return co_await sandbox->save_copy(cache_);
}

}  // namespace cloche
