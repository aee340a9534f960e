#include "backend/container/container.h"

#include <sys/resource.h>
#include <sys/utsname.h>

#include <cstring>

#include "backend/common/hosted.h"
#include "backend/common/jailed_machine.h"
#include "base/error.h"
#include "jail/system_calls.h"
#include "store/tree.h"
#include "wire/messages.h"

namespace cloche::backend::container {
namespace {

constexpr uint64_t kAgentMb = 8;
constexpr uint32_t kAgentTasks = 32;  // Includes the agent's file transfers.

// Holds the unpacked folders, so that the cache cannot evict them while the sandbox runs.
class ContainerMachine final : public JailedMachine {
 public:
  ContainerMachine(jail::JailedProcess jailed, Fd channel, std::vector<store::Entry> trees)
      : JailedMachine("the sandbox", "agent: ", std::move(jailed), std::move(channel)),
        trees_(std::move(trees)) {}

 private:
  std::vector<store::Entry> trees_;
};

class ContainerBackend final : public Backend {
 public:
  explicit ContainerBackend(const Host& host) : host_(host) {}

  [[nodiscard]] Capabilities capabilities() const override {
    rlimit files{};
    getrlimit(RLIMIT_NOFILE, &files);
    return {.late_network = false, .files_in_memory = true, .most_open_files = files.rlim_max};
  }
  [[nodiscard]] std::optional<std::string> obstacle() const override {
    return hosted_obstacle(host_.jail);
  }
  [[nodiscard]] Isolation isolation() const override {
    return hosted_isolation(host_.jail, "container", {IsolationLayer::Seccomp});
  }
  [[nodiscard]] std::string description() const override {
    return "a container on this host's kernel";
  }
  [[nodiscard]] std::string fingerprint() const override { return "container"; }

  Task<std::unique_ptr<Machine>> boot(Media media, Shape shape, bool /*savable*/) override {
    SocketPair channel = make_socket_pair();
    jail::ContainerSpec spec = spec_for(shape, channel.theirs.get());
    std::vector<store::Entry> trees;
    store::Entry tree = co_await store::unpack(host_.cache, media.image, "root", host_.progress);
    spec.plan.root = trees.emplace_back(std::move(tree)).tree();
    if (media.layer != nullptr) {
      tree = co_await store::unpack(host_.cache, *media.layer, "layer", host_.progress);
      spec.plan.mounts.push_back({wire::stored_layer_path(media.layer_name), "",
                                  trees.emplace_back(std::move(tree)).tree()});
    }
    auto jailed = co_await host_.jail.start([&] { return std::move(spec); });
    co_return std::make_unique<ContainerMachine>(std::move(jailed), std::move(channel.ours),
                                                 std::move(trees));
  }

 private:
  jail::ContainerSpec spec_for(Shape shape, int channel) {
    if (!agent_) {
      payload_ = make_payload(host_.assets, jail::compile_system_call_filter());
      agent_ = sealed_file("cloche-agent", host_.assets.at("guest/init"));
    }
    jail::ContainerSpec spec = base_container_spec(shape, channel, payload_.get(), agent_.get());
    jail::ContainerPlan& plan = spec.plan;
    plan.uid = wire::kUser;
    // Files count as memory, so a disk larger than the memory limit could only kill the sandbox.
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
    spec.oom_path = wire::kOomEvents;
    spec.cpu_usage_path = wire::kCpuUsage;
    spec.limits.memory_bytes = (shape.memory_mb + kAgentMb) * kMiB;
    spec.limits.tasks = shape.max_processes + kAgentTasks;
    return spec;
  }

  const Host& host_;
  Fd agent_, payload_;  // Made on first use, since most runs have another backend.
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
