// Starts sandboxes on given hardware, and makes the snapshots that they start from.
//
// A base snapshot holds an interpreter that waits for its program. An import snapshot is made from
// the base, and has also done some imports. It is optional: without it, the code imports.
#pragma once

#include "sandbox/preload.h"
#include "sandbox/sandbox.h"

namespace cloche {

class Snapshots {
 public:
  // `before_boot` may refuse the request for which a snapshot is about to be made.
  Snapshots(store::Store& cache, std::string assets_digest, Progress progress,
            std::function<Task<>(const SandboxSpec&)> before_boot);

  static Task<std::unique_ptr<Sandbox>> boot(SharedHardware hardware, const SandboxSpec& spec,
                                             bool savable = false);
  // Records in `start` whether a boot was needed.
  Task<std::unique_ptr<Sandbox>> restore(SharedHardware hardware, const SandboxSpec& spec,
                                         const Imports& imports, Start& start);

 private:
  [[nodiscard]] store::Key key_for(const Hardware& hardware, const SandboxSpec& spec,
                                   const Imports& imports) const;
  bool should_use_snapshot(const store::Key& key, const Imports& imports);
  Task<std::unique_ptr<Sandbox>> restore_from(SharedHardware hardware, store::Key key,
                                              store::Build make);
  Task<std::unique_ptr<Sandbox>> restore_base(const SharedHardware& hardware,
                                              const SandboxSpec& spec, Start& start);
  Task<store::Files> make_base(SharedHardware hardware, const SandboxSpec& spec, Start& start);
  Task<store::Files> make_with(const Imports& imports, const store::Key& key,
                               SharedHardware hardware, const SandboxSpec& spec, Start& start);

  store::Store& cache_;
  std::string assets_digest_;
  Progress progress_;
  std::function<Task<>(const SandboxSpec&)> before_boot_;
  std::map<std::string, int> uses_;  // How often each set of standard modules was requested.
  int standard_sets_made_ = 0;
};

}  // namespace cloche
