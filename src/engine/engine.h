// Turns requests into results: finds the image and the snapshot, starts a sandbox, and ends it.
#pragma once

#include "engine/backends.h"
#include "engine/layers.h"
#include "engine/sizing.h"
#include "engine/snapshots.h"

namespace cloche {

// Lets a caller keep the start and the end of a sandbox off a run's path.
struct Handover {
  std::string owner;  // Of the request.
  // If set, it is asked first. It gives a sandbox that is ready for the request, or null.
  std::function<Task<std::unique_ptr<Sandbox>>(const Imports&)> take_ready;
  // The one that was used, which is the caller's to end.
  std::unique_ptr<Sandbox> sandbox;
};

class Engine {
 public:
  // `assets` must outlive the engine.
  Engine(Config config, const Assets& assets, Progress progress);

  // Finds out what this host offers. It comes before everything else.
  Task<> open();

  // The request must have been validated. Setting `stop` ends the run as cancelled. `arrival` is
  // when it began to wait for its turn.
  Task<Result> run(const Request& request, Streams& streams, Latch& stop, Clock::time_point arrival,
                   Handover& handover);

  // Starts a sandbox that suits the request, and so makes any image and snapshot that it needs.
  Task<std::unique_ptr<Sandbox>> start(const Request& request, const Imports& imports = kNoImports);
  // The same, noting in `result` how it started. `progress` is told about packages.
  Task<std::unique_ptr<Sandbox>> start_sandbox(const Request& request, const Imports& imports,
                                               Result& result, Progress progress);
  // Binds the request's ports. Null if it needs no network.
  [[nodiscard]] std::unique_ptr<net::Gateway> gateway_for(const Request& request) const;
  // Two requests with the same configuration can use the same sandbox.
  [[nodiscard]] std::string configuration_of(const Request& request, const Imports& imports);
  // The same, or none if they are turned off or have just failed to get a snapshot.
  [[nodiscard]] Imports unless_in_vain(Imports imports, const Request& request);
  // As Backends::choose.
  // NOLINTNEXTLINE(*-nodiscard): some callers want only its refusal.
  backend::Backend& backend_for(const Request& request) const { return backends_->choose(request); }

  void warn_if_disk_is_full(Result& result);

  // True once a sandbox has started.
  [[nodiscard]] bool has_started() const { return started_; }
  image::Library& library() { return library_; }
  Layers& layers() { return *layers_; }

  // For `doctor`. After a failure to open, either may be null.
  [[nodiscard]] jail::Jail* jail() const { return jail_.get(); }
  [[nodiscard]] Backends* backends() const { return backends_.get(); }

 private:
  Task<> attempt(const Request& request, Streams& streams, Handover& handover, Result& result);
  Task<std::unique_ptr<Sandbox>> try_to_start(const Request& request, const Imports& imports,
                                              Result& result, const Progress& progress);
  Task<Result> run_for_layers(const Request& request, Streams& streams);
  Task<> check_before_slow_work(const Request& request);
  void announce_gaps(const Isolation& isolation);

  Config config_;
  const Assets& assets_;
  Progress progress_;
  Fd helper_;
  image::Library library_;
  std::unique_ptr<jail::Jail> jail_;
  std::unique_ptr<Backends> backends_;
  std::unique_ptr<Layers> layers_;
  std::unique_ptr<Snapshots> snapshots_;
  std::map<std::string, Clock::time_point> in_vain_until_;  // By configuration and imports.
  bool started_ = false;
};

}  // namespace cloche
