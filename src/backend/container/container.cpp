#include "backend/container/container.h"

#include <sys/resource.h>
#include <sys/utsname.h>

#include <cstring>

#include "backend/hosted.h"
#include "backend/jailed_machine.h"
#include "base/error.h"
#include "image/tree.h"
#include "jail/system_calls.h"
#include "wire/messages.h"

namespace cloche::backend::container {
namespace {

constexpr uint64_t kAgentMb = 8;
constexpr uint32_t kAgentTasks = 32;  // With its transfers.

// Its folders are safe from eviction while it lives.
class ContainerMachine final : public JailedMachine {
 public:
  ContainerMachine(jail::Inmate inmate, Fd channel, std::vector<image::Entry> trees)
      : JailedMachine("the sandbox", "agent: ", std::move(inmate), std::move(channel)),
        trees_(std::move(trees)) {}

 private:
  std::vector<image::Entry> trees_;
};

class ContainerBackend final : public Backend {
 public:
  explicit ContainerBackend(const Host& host) : host_(host) {}

  [[nodiscard]] Capabilities capabilities() const override {
    rlimit files{};
    getrlimit(RLIMIT_NOFILE, &files);
    return {.files_in_memory = true, .most_open_files = files.rlim_max};
  }
  [[nodiscard]] std::optional<std::string> obstacle() const override {
    return lack_of(Layer::Namespaces, isolation());
  }
  [[nodiscard]] Isolation isolation() const override {
    return hosted_isolation(host_.jail, "container", {Layer::Seccomp});
  }
  [[nodiscard]] std::string description() const override {
    return "a container on this host's kernel";
  }
  [[nodiscard]] std::string fingerprint() const override { return "container"; }

  Task<std::unique_ptr<Machine>> boot(Media media, Shape shape, bool /*savable*/) override {
    SocketPair channel = make_socket_pair();
    jail::Enclosure enclosure = enclosure_for(shape, channel.theirs.get());
    std::vector<image::Entry> trees;
    image::Entry tree = co_await image::unpack(host_.cache, media.image, "root", host_.progress);
    enclosure.plan.root = trees.emplace_back(std::move(tree)).tree();
    if (media.layer != nullptr) {
      tree = co_await image::unpack(host_.cache, *media.layer, "layer", host_.progress);
      enclosure.plan.mounts.push_back({wire::kept_layer_path(media.layer_name), "",
                                       trees.emplace_back(std::move(tree)).tree()});
    }
    auto inmate = co_await host_.jail.start(std::move(enclosure));
    co_return std::make_unique<ContainerMachine>(std::move(inmate), std::move(channel.ours),
                                                 std::move(trees));
  }

 private:
  jail::Enclosure enclosure_for(Shape shape, int channel) {
    if (!agent_) {
      kit_ = make_kit(host_.assets, jail::compile_system_call_filter());
      agent_ = sealed_file("cloche-agent", host_.assets.at("guest/init"));
    }
    jail::Enclosure enclosure = usual_enclosure(shape, channel, kit_.get(), agent_.get());
    jail::EnclosePlan& plan = enclosure.plan;
    plan.uid = wire::kUser;
    // Files take memory, so more of them than that could only end the sandbox.
    const std::string scratch = scratch_size(std::min(shape.disk_mb, shape.memory_mb));
    plan.mounts.insert(plan.mounts.end(),
                       {{"/run", "tmpfs", "mode=755"},
                        {wire::kScratch, "tmpfs", scratch},
                        {wire::kLayerFolder, "tmpfs", "mode=755"},
                        {"/dev/shm", "tmpfs", cat("mode=1777,size=", shape.memory_mb * kMiB)},
                        {"/dev/pts", "devpts", "mode=620,ptmxmode=666,max=64"},
                        {"/dev/mqueue", "mqueue", ""}});
    plan.argv = {"init"};
    plan.env = {"cloche_platform=container", cat("cloche_memory_mb=", shape.memory_mb)};
    plan.program = wire::kAgentFd;
    enclosure.oom_path = wire::kOomEvents;
    enclosure.cpu_usage_path = wire::kCpuUsage;
    enclosure.budget.memory_bytes = (shape.memory_mb + kAgentMb) * kMiB;
    enclosure.budget.tasks = shape.max_processes + kAgentTasks;
    return enclosure;
  }

  const Host& host_;
  Fd agent_, kit_;  // Made on first use, since most runs have another backend.
};

}  // namespace

// Before 5.14, RLIMIT_NPROC counted a user's processes across all of its sandboxes.
Task<std::unique_ptr<Backend>> open(const Host& host) {
  utsname kernel{};
  uname(&kernel);
  if (strverscmp(kernel.release, "5.14") < 0) {
    fail(Fault::MissingDependency, "this is Linux ", kernel.release,
         "; the container backend needs 5.14 or later");
  }
  co_return std::make_unique<ContainerBackend>(host);
}

}  // namespace cloche::backend::container
