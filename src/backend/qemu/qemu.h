// The QEMU backend: KVM where a guest really boots with it, and emulation (TCG) elsewhere.
#pragma once

#include "backend/common/kvm.h"

namespace cloche::backend::qemu {

// An empty `program` means the default QEMU for this architecture.
Task<std::unique_ptr<Backend>> open(const Host& host, std::string program, Kvm::Options kvm);

}  // namespace cloche::backend::qemu
