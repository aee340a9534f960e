// Turns requests into results: finds the image and the snapshot, starts a sandbox, and ends it.
#pragma once

#include "engine/sandbox.h"
#include "engine/sizing.h"
#include "image/builder.h"

namespace cloche {

// Lets a caller keep the start and the end of a sandbox off a run's path.
struct Handover {
  // If set, it is asked first. It gives a sandbox that is ready for the request, or null.
  std::function<Task<std::unique_ptr<Sandbox>>()> take_ready;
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
  Task<std::unique_ptr<Sandbox>> start(const Request& request);
  // The same, noting in `result` how it started.
  Task<std::unique_ptr<Sandbox>> start_sandbox(const Request& request, Result& result);
  // Two requests with the same configuration can use the same sandbox.
  [[nodiscard]] std::string configuration_of(const Request& request) const;
  // Throws if this host lacks a layer that the request or the operator requires.
  void check_isolation(const Request& request) const;

  // True once a sandbox has started.
  [[nodiscard]] bool has_started() const { return started_; }
  [[nodiscard]] const image::Store& store() const { return store_; }

  // For `doctor`. After a failure to open, either may be null.
  [[nodiscard]] jail::Jail* jail() const { return jail_.get(); }
  [[nodiscard]] backend::Backend* backend() const { return backend_.get(); }
  [[nodiscard]] std::optional<image::Entry> cached_image(const std::string& name) const;

 private:
  Task<> attempt(const Request& request, Streams& streams, Handover& handover, Result& result);
  Task<std::unique_ptr<Sandbox>> try_to_start(const Request& request, Result& result);
  Task<image::Entry> admit(const Request& request);
  Task<image::Files> build_image(const image::Recipe& recipe, const Request& request);
  void announce_gaps();

  Task<std::unique_ptr<Sandbox>> boot(const image::Entry& image, const Request& request,
                                      bool savable);
  Task<std::unique_ptr<Sandbox>> restore(const image::Entry& image, const Request& request,
                                         Start& start);
  Task<image::Entry> obtain_snapshot(const image::Entry& image, const Request& request,
                                     Start& start);
  Task<image::Files> take_snapshot(const image::Entry& image, const Request& request, Start& start);

  Config config_;
  const Assets& assets_;
  Progress progress_;
  Fd helper_;
  image::Store store_;
  image::Builder builder_;
  std::unique_ptr<jail::Jail> jail_;
  std::unique_ptr<backend::Backend> backend_;
  bool started_ = false;
};

}  // namespace cloche
