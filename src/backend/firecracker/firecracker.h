// The Firecracker backend, which needs KVM.
#pragma once

#include "backend/kvm.h"

namespace cloche::backend::firecracker {

// `program` is empty for the usual one.
Task<std::unique_ptr<Backend>> open(const Host& host, std::string program, Kvm::Options kvm);

}  // namespace cloche::backend::firecracker
