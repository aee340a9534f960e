#include "backend/hosted.h"

#include "base/codec.h"

namespace cloche::backend {

Isolation hosted_isolation(const jail::Jail& jail, std::string backend,
                           const std::vector<Layer>& own_layers) {
  Isolation isolation = jail.isolation();
  isolation.backend = std::move(backend);
  const auto is_for_vmms = [](Layer layer) {
    return layer == Layer::Lsm || layer == Layer::Seccomp;
  };
  std::erase_if(isolation.layers, is_for_vmms);
  std::erase_if(isolation.missing, [&](const Gap& gap) { return is_for_vmms(gap.layer); });
  isolation.layers.insert(isolation.layers.end(), own_layers.begin(), own_layers.end());
  std::ranges::sort(isolation.layers);
  return isolation;
}

Fd make_kit(const Assets& assets, std::string filter) {
  constexpr std::string_view kPrefix = "guest/runners/";
  wire::Kit kit{.filter = std::move(filter)};
  for (const auto& [name, content] : assets.files) {
    if (name.starts_with(kPrefix))
      kit.runners.push_back({std::string(name.substr(kPrefix.size())), std::string(content)});
  }
  return sealed_file("kit", encode(kit));
}

jail::Enclosure usual_enclosure(Shape shape, int channel, int kit, int agent) {
  static_assert(wire::kKitFd == jail::kFirstGranted && wire::kAgentFd == wire::kKitFd + 1);
  jail::Enclosure enclosure{.channel = channel, .fds = {kit, agent}};
  enclosure.budget.millicpus = shape.millicpus;
  auto& mounts = enclosure.plan.mounts = {{"/dev", "tmpfs", "mode=755,size=64k"}};
  for (const char* device :
       {"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"})
    mounts.push_back({device, "", device});
  return enclosure;
}

std::string scratch_size(uint32_t megabytes) {
  return cat("size=", (uint64_t{megabytes} + 1) * kMiB);
}

}  // namespace cloche::backend
