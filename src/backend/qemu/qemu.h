// The QEMU backend: KVM where a guest really boots with it, and emulation (TCG) elsewhere.
#pragma once

#include "backend/kvm.h"

namespace cloche::backend::qemu {

// `program` is empty for the usual one.
Task<std::unique_ptr<Backend>> open(const Host& host, std::string program, Kvm::Options kvm);

}  // namespace cloche::backend::qemu
