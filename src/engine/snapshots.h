// Starts sandboxes on given hardware, and makes the snapshots that they start from.
//
// A base snapshot holds an interpreter that waits for its program. Others are made from that one,
// and have done some imports too. Nothing depends on those: without one, the code does its own.
#pragma once

#include "engine/imports.h"
#include "engine/sandbox.h"

namespace cloche {

class Snapshots {
 public:
  // `before_boot` may refuse the request for which a snapshot is about to be made.
  Snapshots(image::Store& cache, std::string assets_digest, Progress progress,
            std::function<Task<>(const Request&)> before_boot);

  static Task<std::unique_ptr<Sandbox>> boot(SharedHardware hardware, const Request& request,
                                             bool savable = false);
  // It notes in `start` whether it had to boot.
  Task<std::unique_ptr<Sandbox>> restore(SharedHardware hardware, const Request& request,
                                         const Imports& imports, Start& start);

 private:
  [[nodiscard]] image::Key key_for(const Hardware& hardware, const Request& request,
                                   const Imports& imports) const;
  bool is_worth_having(const image::Key& key, const Imports& imports);
  Task<std::unique_ptr<Sandbox>> restore_from(SharedHardware hardware, image::Key key,
                                              image::Build make);
  Task<std::unique_ptr<Sandbox>> restore_base(const SharedHardware& hardware,
                                              const Request& request, Start& start);
  Task<image::Files> make_base(SharedHardware hardware, const Request& request, Start& start);
  Task<image::Files> make_with(const Imports& imports, const image::Key& key,
                               SharedHardware hardware, const Request& request, Start& start);

  image::Store& cache_;
  std::string assets_digest_;
  Progress progress_;
  std::function<Task<>(const Request&)> before_boot_;
  std::map<std::string, int> sightings_;  // Of sets of standard modules.
  int standard_sets_made_ = 0;
};

}  // namespace cloche
