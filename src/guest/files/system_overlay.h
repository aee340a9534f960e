// The writable system of a sandbox that has root.
#pragma once

#include <string_view>

#include "guest/files/saved_files.h"

namespace cloche::guest {

// Makes an overlay on the image the root folder, with its changes in the scratch space. In it, root
// finds no disk, channel, cgroup or writable kernel setting. `options` are for overlayfs.
void mount_system_overlay(std::string_view options);

// It needs the agent's privileges, and no code may be running.
OverlayChanges find_overlay_changes();

}  // namespace cloche::guest
