// The gVisor backend. `runsc` runs without privileges, in namespaces that show it nothing of the
// host but the sandbox's own files.
#pragma once

#include "backend/backend.h"

namespace cloche::backend::gvisor {

// `program` is empty for the usual one.
Task<std::unique_ptr<Backend>> open(const Host& host, std::string program);

}  // namespace cloche::backend::gvisor
