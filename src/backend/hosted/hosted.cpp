#include "backend/hosted/hosted.h"

#include "backend/jailed_machine.h"
#include "base/error.h"
#include "image/tree.h"
#include "wire/messages.h"

namespace cloche::backend::hosted {
namespace {

// Its folders are safe from eviction while it lives.
class HostedMachine final : public JailedMachine {
 public:
  HostedMachine(std::string name, jail::Inmate inmate, Fd channel, std::vector<image::Entry> trees)
      : JailedMachine(std::move(name), "panic: ", std::move(inmate), std::move(channel)),
        trees_(std::move(trees)) {}

 private:
  std::vector<image::Entry> trees_;
};

jail::EnclosePlan usual_plan(const Assets& assets) {
  jail::EnclosePlan plan;
  plan.mounts = {{"/run", "tmpfs", "mode=755"}, {"/dev", "tmpfs", "mode=755,size=64k"}};
  for (const char* device :
       {"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"})
    plan.mounts.push_back({device, "", device});
  constexpr std::string_view kPrefix = "guest/runners";
  for (const auto& [name, content] : assets.files) {
    if (name.starts_with(kPrefix))
      plan.files.push_back(
          {cat(wire::kRunners, name.substr(kPrefix.size())), std::string(content)});
  }
  return plan;
}

}  // namespace

Isolation HostedBackend::isolation() const {
  Isolation isolation = host_.jail.isolation();
  isolation.backend = name_;
  const auto is_for_vmms = [](Layer layer) {
    return layer == Layer::Lsm || layer == Layer::Seccomp;
  };
  std::erase_if(isolation.layers, is_for_vmms);
  std::erase_if(isolation.missing, [&](const Gap& gap) { return is_for_vmms(gap.layer); });
  isolation.layers.insert(isolation.layers.end(), own_layers_.begin(), own_layers_.end());
  std::ranges::sort(isolation.layers);
  return isolation;
}

// Files take memory, so more of them than that could only end the sandbox. The code's source has
// a megabyte of its own.
std::string HostedBackend::scratch_size(Shape shape) {
  return cat("size=", (std::min(shape.disk_mb, shape.memory_mb) + 1) * kMiB);
}

Task<std::unique_ptr<Machine>> HostedBackend::boot(Media media, Shape shape, bool /*savable*/) {
  std::vector<image::Entry> trees;
  Folders folders;
  image::Entry tree = co_await image::unpack(host_.cache, media.image, "root", host_.progress);
  folders.image = trees.emplace_back(std::move(tree)).tree();
  if (media.layer != nullptr) {
    tree = co_await image::unpack(host_.cache, *media.layer, "layer", host_.progress);
    folders.layer = trees.emplace_back(std::move(tree)).tree();
    folders.layer_target = cat("/opt/packages/", media.layer_name);
  }
  SocketPair channel = make_socket_pair();
  jail::Enclosure enclosure{.plan = usual_plan(host_.assets), .channel = channel.theirs.get()};
  enclosure.budget.millicpus = shape.millicpus;
  complete(enclosure, folders, shape);
  auto inmate = co_await host_.jail.start(std::move(enclosure));
  co_return std::make_unique<HostedMachine>("the sandbox", std::move(inmate),
                                            std::move(channel.ours), std::move(trees));
}

Task<std::unique_ptr<Machine>> HostedBackend::restore(Media /*media*/, Shape /*shape*/,
                                                      const image::Files& /*snapshot*/) {
  fail(Fault::BootFailed, "the ", name_, " backend has no snapshots");
}

}  // namespace cloche::backend::hosted
