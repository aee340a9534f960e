#include "engine/capability_check.h"

#include "engine/policy.h"
#include "engine/sizing.h"

namespace cloche {
namespace {

void check_capabilities(const Request& request, const backend::Backend& backend,
                        const Config& config) {
  const backend::Capabilities can = backend.capabilities();
  const Isolation isolation = backend.isolation();
  const std::string subject = cat("the ", isolation.backend, " backend");
  if (const auto obstacle = backend.obstacle())
    fail(Fault::IsolationUnavailable, subject, ' ', *obstacle);

  if (request.cpus > static_cast<double>(can.most_cpus))
    refuse("cpus is ", request.cpus, ", and ", subject, " has at most ", can.most_cpus,
           "; choose qemu");
  if (const uint32_t wanted = limits_of(request).open_files; wanted > can.most_open_files) {
    refuse("the limit open_files is ", wanted, ", and ", subject,
           " can have no more than Cloche's own ", can.most_open_files,
           "; lower it, or raise `ulimit -Hn`");
  }
  const Request::Limits& limits = request.limits;
  if (!can.disk_rates && (limits.disk_read_mb_s || limits.disk_write_mb_s)) {
    refuse("the limit ", limits.disk_read_mb_s ? "disk_read_mb_s" : "disk_write_mb_s",
           " needs a VM, which ", subject, " is not; choose qemu or firecracker");
  }
  if (const auto gap = isolation.gap_in(Layer::Cgroup);
      gap && !can.guest_limits && !config.allow_unlimited) {
    fail(Fault::IsolationUnavailable, subject, " cannot enforce memory_mb and cpus, as ",
         gap->cause, "; ", gap->remedy, ", or set allow_unlimited to accept that");
  }

  auto required = request.require;
  std::ranges::copy(config.require, std::back_inserter(required));
  enforce(isolation, required, config.allow_unjailed);
}

}  // namespace

std::optional<Error> objection_to(const Request& request, const backend::Backend& backend,
                                  const Config& config) {
  try {
    check_capabilities(request, backend, config);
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

}  // namespace cloche
