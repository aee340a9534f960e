// What this host offers QEMU.
#pragma once

#include <optional>

#include "image/store.h"
#include "jail/isolation.h"

namespace cloche::backend::qemu {

#ifdef __x86_64__
inline constexpr bool kIsX86 = true;
#else
inline constexpr bool kIsX86 = false;
#endif

struct Installation {
  // Until 9.1 QEMU misreads the index of some gathers, so numpy's argsort is wrong, or crashes.
  [[nodiscard]] bool emulates_avx2() const { return version >= std::pair(9, 1); }

  fs::path program;
  std::pair<int, int> version;
  std::string identity;  // Changes when the program does.
};

// `name` may be empty for the usual one.
Task<Installation> find_qemu(const image::Store& store, std::string name);

// Why KVM cannot work, if that shows without a boot. `as_root`: the VMM gets another identity.
std::optional<Gap> kvm_obstacle(bool as_root);
// The group that lets vmm_user open /dev/kvm, if one is needed.
std::vector<uint32_t> kvm_groups();

// The model and features of the CPU, on which a snapshot depends.
std::string cpu_identity();
// The rate of the time stamp counter, which emulated guests share with the host. Takes 20 ms.
uint64_t measure_tsc_khz();

}  // namespace cloche::backend::qemu
