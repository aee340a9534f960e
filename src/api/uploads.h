#pragma once

#include "api/specs.h"

namespace cloche {

// Lists a run's uploads as an archive, and refuses what cannot be read or would not fit.
wire::ArchiveWriter gather_uploads(const RunSpec& run, const wire::Folders& folders = {});

}  // namespace cloche
