#include "backend/common/hosted.h"

#include <linux/capability.h>

#include "base/codec.h"

namespace cloche::backend {

// Root makes a sandbox's mounts before it becomes vmm_user, who may not enter the cache.
std::optional<std::string> hosted_obstacle(const jail::Jail& jail) {
  static const uint64_t capabilities =
      std::stoull(std::string(field(read_file("/proc/self/status"), "CapEff:")), nullptr, 16);
  if (jail.is_root() && (capabilities & CAP_TO_MASK(CAP_SYS_ADMIN)) == 0)
    return "cannot run under a root that lacks CAP_SYS_ADMIN; run Cloche as an ordinary user";
  return lack_of(IsolationLayer::Namespaces, jail.isolation());
}

Isolation hosted_isolation(const jail::Jail& jail, std::string backend,
                           const std::vector<IsolationLayer>& own_layers) {
  Isolation isolation = jail.isolation();
  isolation.backend = std::move(backend);
  const auto is_for_vmms = [](IsolationLayer layer) {
    return layer == IsolationLayer::Lsm || layer == IsolationLayer::Seccomp;
  };
  std::erase_if(isolation.layers, is_for_vmms);
  std::erase_if(isolation.missing,
                [&](const MissingLayer& missing) { return is_for_vmms(missing.layer); });
  isolation.layers.insert(isolation.layers.end(), own_layers.begin(), own_layers.end());
  std::ranges::sort(isolation.layers);
  return isolation;
}

Fd make_payload(const Assets& assets, std::string filter) {
  constexpr std::string_view kPrefix = "guest/runners/";
  wire::Payload payload{.filter = std::move(filter)};
  for (const auto& [name, content] : assets.files) {
    if (name.starts_with(kPrefix))
      payload.runners.push_back({std::string(name.substr(kPrefix.size())), std::string(content)});
  }
  return sealed_file("payload", encode(payload));
}

jail::ContainerSpec base_container_spec(Shape shape, int channel, int payload, int agent) {
  static_assert(wire::kPayloadFd == jail::kFirstGranted && wire::kAgentFd == wire::kPayloadFd + 1);
  jail::ContainerSpec spec{.channel = channel, .fds = {payload, agent}};
  spec.limits.millicpus = shape.millicpus;
  auto& mounts = spec.plan.mounts = {{"/dev", "tmpfs", "mode=755,size=64k"}};
  for (const char* device :
       {"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"})
    mounts.push_back({device, "", device});
  return spec;
}

std::string scratch_size(uint32_t megabytes) {
  return cat("size=", (uint64_t{megabytes} + 1) * kMiB);
}

}  // namespace cloche::backend
