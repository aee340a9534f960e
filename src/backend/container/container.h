// The container backend: the code runs on the host's own kernel.
#pragma once

#include "backend/backend.h"

namespace cloche::backend::container {

Task<std::unique_ptr<Backend>> open(const Host& host);

}  // namespace cloche::backend::container
