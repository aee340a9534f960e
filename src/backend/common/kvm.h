// Whether this host's CPU can isolate a VM.
#pragma once

#include "backend/common/boot_trial.h"

namespace cloche::backend {

// The guest's architecture. Only a test's build makes it differ from the host.
#if defined(__x86_64__) && !defined(CLOCHE_AARCH64_GUEST)
constexpr bool kIsX86 = true;
#else
constexpr bool kIsX86 = false;
#endif

// One VMM's use of KVM.
class Kvm {
 public:
  struct Options {
    bool is_allowed = true;
    Duration trial_time{};
  };
  Kvm(const Host& host, Options options, const std::string& vmm_identity);

  // /dev/kvm may open and still be of no use, as on some nested hosts. This boots a guest to see.
  Task<> probe(Backend& backend, const store::Entry& image);
  // Why KVM cannot be used, as far as is known.
  [[nodiscard]] const std::optional<MissingLayer>& gap() const { return gap_; }
  // The isolation of a VM in the jail, with KVM or without.
  [[nodiscard]] Isolation isolation(std::string backend) const;

  static void grant(jail::JailSpec& spec);

 private:
  const Host& host_;
  BootTrial trial_;
  std::optional<MissingLayer> gap_;
};

// The model and features of the CPU, on which a snapshot depends.
std::string cpu_identity();

}  // namespace cloche::backend
