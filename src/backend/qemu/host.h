// What this host offers QEMU.
#pragma once

#include "backend/common/installed.h"
#include "backend/common/kvm.h"

namespace cloche::backend::qemu {

struct Installation : Installed {
  // Until 9.1 QEMU misreads the index of some gathers, so numpy's argsort is wrong, or crashes.
  [[nodiscard]] bool emulates_avx2() const { return version >= std::pair(9, 1); }

  std::pair<int, int> version;
};

// An empty `name` means the default QEMU for this architecture.
Task<Installation> find_qemu(const store::Store& store, std::string name);

// The rate of the time stamp counter, which emulated guests share with the host. Takes 20 ms.
uint64_t measure_tsc_khz();

}  // namespace cloche::backend::qemu
