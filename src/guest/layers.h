// Layers of packages. The image has links that lead each interpreter to their mount points.
#pragma once

#include "guest/job.h"

namespace cloche::guest {

void mount_layer(wire::Registry registry, const fs::path& device);

// A running machine can get no new disk, so this layer is a file on the scratch disk.
class Installation : public Job {
 public:
  Installation(wire::Mux& mux, const wire::Install& order);

  void advance(Poller& poller) override;

 private:
  void mount() const;

  wire::Install order_;
  Fd file_;
};

}  // namespace cloche::guest
