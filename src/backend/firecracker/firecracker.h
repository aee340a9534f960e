// The Firecracker backend, which needs KVM.
#pragma once

#include "backend/common/kvm.h"

namespace cloche::backend::firecracker {

// An empty `program` means `firecracker` on the PATH.
Task<std::unique_ptr<Backend>> open(const Host& host, std::string program, Kvm::Options kvm);

}  // namespace cloche::backend::firecracker
