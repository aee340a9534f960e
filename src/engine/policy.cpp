#include "engine/policy.h"

#include "base/error.h"

namespace cloche {

void enforce(const Isolation& isolation, const std::vector<Layer>& required, bool allow_unjailed) {
  for (const Layer layer : required) {
    if (isolation.has(layer)) continue;
    const auto gap = isolation.gap_in(layer);
    fail(Fault::IsolationUnavailable, "the layer ", name_of(layer), " is required, but ",
         gap ? cat(gap->cause, "; ", gap->remedy)
             : cat("the ", isolation.backend, " backend does not have it; do not require it"));
  }
  if (!allow_unjailed && !isolation.has(Layer::Kvm) && !isolation.has(Layer::Namespaces) &&
      !isolation.has(Layer::Lsm)) {
    fail(Fault::IsolationUnavailable,
         "this host has none of KVM, user namespaces and Landlock, so the emulator would run "
         "unjailed; get one of them (see `cloche doctor`), or set allow_unjailed to accept that");
  }
}

std::string describe(const Gap& gap, const Isolation& isolation) {
  std::string_view effect;
  if (gap.layer == Layer::Kvm) effect = ", so VMs are emulated (TCG) and the jail is the boundary";
  if (gap.layer == Layer::Cgroup) {
    effect = isolation.has(Layer::Vm) ? ", so only the guest enforces memory and CPU limits"
                                      : ", so memory_mb and cpus are not enforced";
  }
  return cat("no ", name_of(gap.layer), " layer: ", gap.cause, effect, "; to get it, ", gap.remedy);
}

}  // namespace cloche
