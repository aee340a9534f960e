// Turns specs into sandboxes and results: chooses the backend, finds the image, the packages and
// the snapshot, and starts the sandbox. It knows nothing of queues or pools.
#pragma once

#include "backend/selector.h"
#include "packages/importer.h"
#include "packages/layers.h"
#include "packages/proxy_settings.h"
#include "sandbox/snapshots.h"

namespace cloche {

// Lets the caller of a run supply its sandbox, and end it after the reply.
struct SandboxSlot {
  std::string owner;  // The tenant who asked for the run.
  // If set, the engine calls this before starting a sandbox. It returns a ready sandbox, or null.
  std::function<Task<std::unique_ptr<Sandbox>>(const Imports&)> take_ready;
  std::unique_ptr<Sandbox> sandbox;  // The sandbox that the run has used.
};

class Engine {
 public:
  // `assets` must outlive the engine.
  Engine(Config config, const Assets& assets, Progress progress);

  // Finds out what this host offers. Call this before any other method.
  Task<> open(OpenBackend open_one = open_backend);

  // `run` must be valid. Setting `stop` ends it as cancelled. `arrival` is when it began to wait
  // for its turn.
  Task<Result> run(const RunSpec& run, Streams& streams, Latch& stop, Clock::time_point arrival,
                   SandboxSlot& slot);

  // Starts a sandbox, and makes any image, package layer and snapshot that it needs.
  Task<std::unique_ptr<Sandbox>> start(const SandboxSpec& spec,
                                       const Imports& imports = kNoImports);
  // The same, noting in `result` how it started. `progress` is told about packages.
  Task<std::unique_ptr<Sandbox>> start(const SandboxSpec& spec, const Imports& imports,
                                       Result& result, Progress progress);
  // For a saved session, which keeps the image and the package layer that it was opened with.
  Task<SharedHardware> hardware_for(const SandboxSpec& spec, store::Entry image,
                                    std::optional<store::Entry> layer);
  Task<std::unique_ptr<Sandbox>> start_on(SharedHardware hardware, const SandboxSpec& spec,
                                          const Imports& imports, Start& start);
  // Binds the spec's ports.
  Task<std::unique_ptr<net::Gateway>> gateway_for(const SandboxSpec& spec);
  ProxySettingsSource& proxy_settings() { return *proxy_settings_; }
  // Two specs with the same key can use the same sandbox.
  [[nodiscard]] std::string key_of(const SandboxSpec& spec, const Imports& imports);
  // Returns `imports`, or none if they are turned off or have just failed to get a snapshot.
  [[nodiscard]] Imports skip_if_failed_recently(Imports imports, const SandboxSpec& spec);
  // As BackendSelector::choose.
  // NOLINTNEXTLINE(*-nodiscard): some callers want only its refusal.
  backend::Backend& backend_for(const SandboxSpec& spec) const { return backends_->choose(spec); }

  void warn_if_disk_is_full(Result& result);

  // True once a sandbox has started.
  [[nodiscard]] bool has_started() const { return started_; }
  image::Library& library() { return library_; }
  PackageLayers& layers() { return *layers_; }
  ImageImporter& importer() { return *importer_; }

  // For `doctor`. After a failure to open, either may be null.
  [[nodiscard]] jail::Jail* jail() const { return jail_.get(); }
  [[nodiscard]] BackendSelector* backends() const { return backends_.get(); }

 private:
  Task<> attempt(const RunSpec& run, Streams& streams, SandboxSlot& slot, Result& result);
  Task<std::unique_ptr<Sandbox>> try_to_start(const SandboxSpec& spec, const Imports& imports,
                                              Result& result, const Progress& progress);
  Task<Result> run_for_layers(const RunSpec& script, Streams& streams);
  Task<> check_before_slow_work(const SandboxSpec& spec);
  void announce_missing_layers(const Isolation& isolation);

  Config config_;
  const Assets& assets_;
  Progress progress_;
  Fd helper_;
  image::Library library_;
  std::unique_ptr<jail::Jail> jail_;
  std::unique_ptr<BackendSelector> backends_;
  std::unique_ptr<PackageLayers> layers_;
  std::unique_ptr<ImageImporter> importer_;
  std::unique_ptr<ProxySettingsSource> proxy_settings_;
  std::unique_ptr<Snapshots> snapshots_;
  std::map<std::string, Clock::time_point> failed_imports_;  // When to try again, by key.
  bool started_ = false;
};

}  // namespace cloche
