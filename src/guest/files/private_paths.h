// The paths that only the agent may use: devices, cgroups, kernel settings and the scratch space.
//
// With root, the code gets a new root folder, and the old one is covered by a mount. The agent
// still reaches it, as its own working folder. So the agent spells these paths as relative ones,
// never changes its folder, and follows no link that the code could have made.
#pragma once

#include "base/fd.h"

namespace cloche::guest {

inline fs::path private_path(const fs::path& absolute) { return absolute.relative_path(); }

}  // namespace cloche::guest
