// Layers of packages. The image has links that lead each interpreter to their mount points.
#pragma once

#include <memory>

#include "guest/job.h"

namespace cloche::guest {

fs::path layer_path(wire::Registry registry);
void mount_layer(wire::Registry registry, const fs::path& device);

// A running sandbox can get no new disk, so these two keep a layer in the scratch space.

// As one file, which a loop device makes a disk of.
std::unique_ptr<Job> receive_layer_as_disk(wire::Mux& mux, const wire::Install& order);
// As a folder. `expose` makes that the content of the layer's path.
using ExposeLayer = void (*)(const fs::path& folder, const fs::path& target);
std::unique_ptr<Job> receive_layer_as_archive(wire::Mux& mux, const wire::Install& order,
                                              ExposeLayer expose);

}  // namespace cloche::guest
