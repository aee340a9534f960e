// The QEMU backend: KVM where a guest really boots with it, and emulation (TCG) elsewhere.
#pragma once

#include "backend/backend.h"
#include "base/assets.h"
#include "image/store.h"

namespace cloche::backend::qemu {

struct Options {
  std::string program;  // Empty for the usual one.
  bool allow_kvm = true;
};

// The three references must outlive the backend.
Task<std::unique_ptr<Backend>> open(const jail::Jail& jail, image::Store& store,
                                    const Assets& assets, Options options);

}  // namespace cloche::backend::qemu
