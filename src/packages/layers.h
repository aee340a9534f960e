// Finds or makes the layer, a read-only disk, that holds a sandbox's packages.
//
// Two cache entries lead to it. The packages as the user named them lead to `pins`, which has a
// date and a hash of the versions that were chosen then. That hash leads to the layer. So names are
// resolved again after a time, and nothing is installed again unless that finds other versions.
#pragma once

#include "api/result.h"
#include "api/specs.h"
#include "api/streams.h"
#include "backend/hardware.h"
#include "config/config.h"
#include "packages/allowlist.h"
#include "packages/installer.h"

namespace cloche {

class PackageLayers {
 public:
  // Runs a program that needs no packages, in a fresh sandbox.
  using Runner = std::function<Task<Result>(const RunSpec&, Streams&)>;

  // `config` and `library` must outlive this object.
  PackageLayers(const Config& config, image::Library& library, Installer installer, Runner runner)
      : config_(config), library_(library), installer_(installer), runner_(std::move(runner)) {}

  // Waits until an installation may have that much memory, which is held while the pointer lives.
  using Reserve = std::function<Task<std::shared_ptr<void>>(int64_t memory_mb)>;
  void set_reserve(Reserve reserve) { reserve_ = std::move(reserve); }

  // Throws PackageNotAllowed.
  Task<> check_names(const SandboxSpec& spec);
  // Throws PackageFailed. `hardware` is that of the sandbox that will use the layer.
  Task<store::Entry> obtain(const SandboxSpec& spec, const Hardware& hardware, Progress progress,
                            std::vector<Warning>& warnings);

 private:
  class Search;

  Task<const PackageAllowlist*> allowlist_of(wire::Registry registry);
  Task<std::string> probe(const SandboxSpec& spec, const store::Entry& image);
  Task<bool> run_script(const SandboxSpec& spec, fs::path folder);

  const Config& config_;
  image::Library& library_;
  Installer installer_;
  Runner runner_;
  Reserve reserve_;
  std::map<wire::Registry, PackageAllowlist> allowlists_;
};

}  // namespace cloche
