// The container backend: the code runs on the host's own kernel.
#include <sys/utsname.h>

#include <cstring>

#include "backend/hosted/hosted.h"
#include "backend/hosted/system_calls.h"
#include "base/error.h"
#include "wire/messages.h"

namespace cloche::backend::hosted {
namespace {

constexpr uint64_t kAgentMb = 8;
constexpr uint32_t kAgentTasks = 32;  // With its transfers.

class Container final : public HostedBackend {
 public:
  explicit Container(const Host& host)
      : HostedBackend(host, "container", {Layer::Seccomp}), assets_(host.assets) {}

  [[nodiscard]] std::string description() const override {
    return "a container on this host's kernel";
  }

 private:
  void complete(jail::Enclosure& enclosure, const Folders& folders, Shape shape) const override {
    if (!agent_) {
      filter_ = compile_system_call_filter();
      agent_ = sealed_file("cloche-agent", assets_.at("guest/init"));
    }
    jail::EnclosePlan& plan = enclosure.plan;
    plan.uid = wire::kUser;
    plan.root = folders.image;
    plan.mounts.insert(plan.mounts.end(),
                       {{wire::kScratch, "tmpfs", scratch_size(shape)},
                        {"/dev/shm", "tmpfs", cat("mode=1777,size=", shape.memory_mb * kMiB)},
                        {"/dev/pts", "devpts", "mode=620,ptmxmode=666,max=64"},
                        {"/dev/mqueue", "mqueue", ""}});
    if (!folders.layer.empty()) plan.mounts.push_back({folders.layer_target, "", folders.layer});
    plan.files.push_back({wire::kSystemCallFilter, filter_});
    plan.argv = {"init"};
    plan.env = {"cloche_habitat=container"};
    enclosure.program = agent_.get();
    enclosure.oom_path = wire::kOomEvents;
    enclosure.budget.memory_bytes = (shape.memory_mb + kAgentMb) * kMiB;
    enclosure.budget.tasks = shape.max_processes + kAgentTasks;
  }

  const Assets& assets_;
  // Made on first use, since most runs have another backend.
  mutable Fd agent_;
  mutable std::string filter_;
};

}  // namespace

// Before 5.14, RLIMIT_NPROC counted a user's processes across all of its sandboxes.
Task<std::unique_ptr<Backend>> open_container(const Host& host) {
  utsname kernel{};
  uname(&kernel);
  if (strverscmp(kernel.release, "5.14") < 0) {
    fail(Fault::MissingDependency, "this is Linux ", kernel.release,
         "; the container backend needs 5.14 or later");
  }
  co_return std::make_unique<Container>(host);
}

}  // namespace cloche::backend::hosted
