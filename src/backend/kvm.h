// Whether this host's CPU can isolate a VM.
#pragma once

#include "backend/boot_trial.h"

namespace cloche::backend {

// Of the guest. Only a test's build makes it differ from the host.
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
  Task<> settle(Backend& backend, const image::Entry& image);
  // Why it cannot be used, as far as is known.
  [[nodiscard]] const std::optional<Gap>& gap() const { return gap_; }
  // That of a VM in the jail, with KVM or without.
  [[nodiscard]] Isolation isolation(std::string backend) const;

  static void grant(jail::Cell& cell);

 private:
  const Host& host_;
  BootTrial trial_;
  std::optional<Gap> gap_;
};

// The model and features of the CPU, on which a snapshot depends.
std::string cpu_identity();

}  // namespace cloche::backend
