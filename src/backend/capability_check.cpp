#include "backend/capability_check.h"

#include "backend/size_class.h"

namespace cloche {
namespace {

// Throws IsolationUnavailable if a required layer is missing, or if nothing at all would stand
// between an escape from the emulator and the host.
void enforce(const Isolation& isolation, const std::vector<IsolationLayer>& required,
             bool allow_unjailed) {
  for (const IsolationLayer layer : required) {
    if (isolation.has(layer)) continue;
    const auto gap = isolation.find_missing(layer);
    fail(Fault::IsolationUnavailable, "the layer ", name_of(layer), " is required, but ",
         gap ? cat(gap->cause, "; ", gap->remedy)
             : cat("the ", isolation.backend, " backend does not have it; do not require it"));
  }
  if (!allow_unjailed && !isolation.has(IsolationLayer::Kvm) &&
      !isolation.has(IsolationLayer::Namespaces) && !isolation.has(IsolationLayer::Lsm)) {
    fail(Fault::IsolationUnavailable,
         "this host has none of KVM, user namespaces and Landlock, so the emulator would run "
         "unjailed; get one of them (see `cloche doctor`), or set allow_unjailed to accept that");
  }
}

void check_capabilities(const SandboxSpec& spec, const backend::Backend& backend,
                        const Config& config) {
  const backend::Capabilities can = backend.capabilities();
  const Isolation isolation = backend.isolation();
  const std::string subject = cat("the ", isolation.backend, " backend");
  if (const auto obstacle = backend.obstacle())
    fail(Fault::IsolationUnavailable, subject, ' ', *obstacle);

  if (spec.root && !can.root)
    refuse("root needs a kernel of the sandbox's own, which ", subject,
           " lacks; choose gvisor, qemu or firecracker");
  if (spec.cpus > static_cast<double>(can.most_cpus))
    refuse("cpus is ", spec.cpus, ", and ", subject, " has at most ", can.most_cpus,
           "; choose qemu");
  if (const uint32_t wanted = limits_of(spec).open_files; wanted > can.most_open_files) {
    refuse("the limit open_files is ", wanted, ", and ", subject,
           " can have no more than Cloche's own ", can.most_open_files,
           "; lower it, or raise `ulimit -Hn`");
  }
  const SandboxSpec::Limits& limits = spec.limits;
  if (!can.disk_rates && (limits.disk_read_mb_s || limits.disk_write_mb_s)) {
    refuse("the limit ", limits.disk_read_mb_s ? "disk_read_mb_s" : "disk_write_mb_s",
           " needs a VM, which ", subject, " is not; choose qemu or firecracker");
  }
  if (!can.swap && limits.swap_mb.value_or(0) > 0)
    refuse("the limit swap_mb needs a VM, which ", subject, " is not; choose qemu or firecracker");
  if (const auto gap = isolation.find_missing(IsolationLayer::Cgroup);
      gap && !can.guest_limits && !config.allow_unlimited) {
    fail(Fault::IsolationUnavailable, subject, " cannot enforce memory_mb and cpus, as ",
         gap->cause, "; ", gap->remedy, ", or set allow_unlimited to accept that");
  }

  auto required = spec.require;
  std::ranges::copy(config.require, std::back_inserter(required));
  enforce(isolation, required, config.allow_unjailed);
}

}  // namespace

std::optional<Error> refusal_by(const SandboxSpec& spec, const backend::Backend& backend,
                                const Config& config) {
  try {
    check_capabilities(spec, backend, config);
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  }
}

void require_snapshots(const backend::Backend& backend, std::string_view feature) {
  if (backend.capabilities().snapshots) return;
  refuse(feature, " needs a sandbox that can be saved, which one of the ",
         backend.isolation().backend, " backend cannot; choose gvisor, qemu or firecracker");
}

std::string describe(const MissingLayer& gap, const Isolation& isolation) {
  std::string_view effect;
  if (gap.layer == IsolationLayer::Kvm)
    effect = ", so VMs are emulated (TCG) and the jail is the boundary";
  if (gap.layer == IsolationLayer::Cgroup) {
    effect = isolation.has(IsolationLayer::Vm)
                 ? ", so only the guest enforces memory and CPU limits"
                 : ", so memory_mb and cpus are not enforced";
  }
  return cat("no ", name_of(gap.layer), " layer: ", gap.cause, effect, "; to get it, ", gap.remedy);
}

}  // namespace cloche
