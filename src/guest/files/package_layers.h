// Package layers. The image has links that lead each interpreter to their mount points.
#pragma once

#include <memory>

#include "guest/exec/job.h"

namespace cloche::guest {

fs::path layer_path(wire::Registry registry);
// `source` is a disk or a folder.
void mount_layer(wire::Registry registry, const fs::path& source);

// A running sandbox can get no new disk, so these two jobs store a layer in the scratch space.

// Stores the layer as one file, and mounts it through a loop device.
std::unique_ptr<Job> receive_layer_as_disk(wire::Mux& mux, const wire::Install& message);
// Stores the layer at wire::stored_layer_path. `expose` makes it appear at the layer's path.
using ExposeLayer = void (*)(wire::Registry registry);
std::unique_ptr<Job> receive_layer_as_archive(wire::Mux& mux, const wire::Install& message,
                                              ExposeLayer expose);

}  // namespace cloche::guest
