// Finds or makes the layer that holds a request's packages.
//
// Two entries lead to it. The packages as they were named lead to `pins`, which has a date and the
// hash of the versions that were chosen then. That hash leads to the layer. So names are resolved
// again in time, and nothing is installed again unless that finds other versions.
#pragma once

#include "engine/hardware.h"
#include "engine/request.h"
#include "engine/result.h"
#include "engine/streams.h"
#include "image/roster.h"
#include "image/toolbox.h"

namespace cloche {

class Layers {
 public:
  // Runs a request that has no packages, in a fresh VM.
  using Runner = std::function<Task<Result>(const Request&, Streams&)>;

  // All of these must outlive it.
  Layers(const Config& config, image::Library& library, image::Toolbox toolbox, Runner runner)
      : config_(config), library_(library), toolbox_(toolbox), runner_(std::move(runner)) {}

  // Waits until an installation may have that much memory, which is held while the answer lives.
  using Reserve = std::function<Task<std::shared_ptr<void>>(int64_t memory_mb)>;
  void set_reserve(Reserve reserve) { reserve_ = std::move(reserve); }

  // Throws PackageNotAllowed.
  Task<> check_names(const Request& request);
  // Throws PackageFailed. `hardware` is what it is for.
  Task<image::Entry> obtain(const Request& request, const Hardware& hardware, Progress progress,
                            std::vector<std::string>& warnings);

 private:
  class Search;

  Task<const image::Roster*> roster_of(wire::Registry registry);
  Task<std::string> probe(const Request& request, const image::Entry& image);
  Task<bool> run_script(const Request& request, fs::path folder);

  const Config& config_;
  image::Library& library_;
  image::Toolbox toolbox_;
  Runner runner_;
  Reserve reserve_;
  std::map<wire::Registry, image::Roster> rosters_;
};

}  // namespace cloche
