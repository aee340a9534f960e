#include "backend/gvisor/gvisor.h"

#include <sched.h>
#include <sys/resource.h>

#include <csignal>

#include "backend/common/boot_files.h"
#include "backend/common/boot_trial.h"
#include "backend/common/hosted.h"
#include "backend/common/installed.h"
#include "backend/common/kvm.h"
#include "backend/gvisor/launch.h"
#include "backend/gvisor/machine.h"
#include "base/process.h"
#include "image/erofs.h"
#include "jail/seccomp_filter.h"
#include "store/tree.h"

namespace cloche::backend::gvisor {
namespace {

// Debian's release. Older ones lack options that a checkpoint needs, or cannot run today's `ls`.
constexpr int kOldestRelease = 2024'07'00;
// From then on, runsc opens the scratch file only if it starts a gofer.
constexpr int kFirstReleaseToNeedGofer = 2024'12'00;
constexpr int kFirstReleaseToRestoreHandshakes = 2025'01'00;  // Earlier ones can deadlock.
constexpr int kFirstReleaseToIdle = 2026'07'00;               // Uses no CPU while idle.
constexpr rlim_t kLeastDescriptors = 512;                     // runsc moves its own to 256 and up.
constexpr Duration kTrialTime = 10min;  // An image of an older Cloche is unpacked first.

rlim_t most_descriptors() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  return files.rlim_max;
}

// The date in runsc's version. A build from source has none.
std::optional<int> release_of(std::string_view version_output) {
  const std::string_view version = field(version_output, "runsc version");
  const size_t year = version.find("20");
  return year == std::string_view::npos ? std::nullopt : parse_number<int>(version.substr(year, 8));
}

// As in a VM, the code gets no user namespace, in which it would have capabilities. Without clone3,
// whose flags a filter cannot see, libraries fall back to clone.
std::string compile_code_filter() {
  jail::SeccompFilter filter(SCMP_ACT_ALLOW);
  for (const int call : {SCMP_SYS(clone), SCMP_SYS(unshare)})
    filter.add(SCMP_ACT_ERRNO(EPERM), call,
               {{0, SCMP_CMP_MASKED_EQ, CLONE_NEWUSER, CLONE_NEWUSER}});
  filter.add(SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3));
  // Unlike Linux, gVisor lets root kill or stop PID 1, the agent, which blocks every other signal.
  const auto is_equal = [](unsigned argument, scmp_datum_t value) {
    return scmp_arg_cmp{argument, SCMP_CMP_MASKED_EQ, UINT32_MAX, value};
  };
  for (const int call : {SCMP_SYS(kill), SCMP_SYS(tkill), SCMP_SYS(tgkill), SCMP_SYS(pidfd_open),
                         SCMP_SYS(rt_sigqueueinfo), SCMP_SYS(rt_tgsigqueueinfo)})
    filter.add(SCMP_ACT_ERRNO(EPERM), call, {is_equal(0, 1)});
  for (const scmp_datum_t number : {SIGKILL, SIGSTOP})
    filter.add(SCMP_ACT_ERRNO(EPERM), SCMP_SYS(fcntl),
               {is_equal(1, F_SETSIG), is_equal(2, number)});
  return filter.compile();
}

class GvisorBackend final : public Backend {
 public:
  GvisorBackend(const Host& host, Installed runsc)
      : host_(host),
        runsc_(std::move(runsc)),
        trial_(host.cache, cat("gvisor ", runsc_.identity, host.assets.digest), kTrialTime) {}

  [[nodiscard]] Capabilities capabilities() const override {
    return {.snapshots = true,
            .restores_handshakes = is_at_least(kFirstReleaseToRestoreHandshakes),
            .root = true,
            .warm_up = WarmUp::WhenQuiet};
  }
  [[nodiscard]] std::optional<std::string> obstacle() const override {
    if (lacks_descriptors_)
      return cat("needs ", kLeastDescriptors, " descriptors; raise `ulimit -n`");
    const auto& failure = trial_.failure();
    if (!failure) return hosted_obstacle(host_.jail);
    return cat("did not start a sandbox (", *failure,
               "); repair runsc, then run `cloche cache prune` to try it again");
  }
  Task<> probe(const store::Entry& image) override {
    if (!obstacle()) co_await trial_.run(*this, image);
  }
  [[nodiscard]] Isolation isolation() const override {
    return hosted_isolation(host_.jail, "gvisor",
                            {IsolationLayer::Gvisor, IsolationLayer::Seccomp});
  }
  [[nodiscard]] std::string description() const override {
    return cat("gVisor ", printable(field(runsc_.version_output, "runsc version")));
  }
  [[nodiscard]] std::string fingerprint() const override {
    return cat(runsc_.identity, cpu_identity());
  }

  Task<std::unique_ptr<Machine>> boot(Media media, Shape shape, bool /*savable*/) override {
    return start(media, shape, nullptr);
  }
  Task<std::unique_ptr<Machine>> restore(Media media, Shape shape,
                                         const store::Files& snapshot) override {
    return start(media, shape, &snapshot);
  }

 private:
  struct Folders {
    fs::path root, layer;  // Empty if they need not be unpacked.
  };

  Task<std::unique_ptr<Machine>> start(Media media, Shape shape, const store::Files* snapshot) {
    if (snapshot == nullptr && !loader_) make_boot_files();
    SocketPair channel = make_socket_pair();
    GvisorMachine::Parts parts{.channel = std::move(channel.ours), .shape = shape};
    Folders folders;
    if (!image::has_whole_blocks(media.image.file("root"))) {
      auto tree = co_await store::unpack(host_.cache, media.image, "root", host_.progress);
      folders.root = parts.trees.emplace_back(std::move(tree)).tree();
    }
    if (media.layer != nullptr) {
      auto tree = co_await store::unpack(host_.cache, *media.layer, "layer", host_.progress);
      folders.layer = parts.trees.emplace_back(std::move(tree)).tree();
    }
    // `describe` runs on a worker thread, while another start may be making the boot files.
    const int payload = payload_.get();
    const int agent = agent_.get();
    const int loader = loader_.get();
    const std::function<jail::ContainerSpec()> describe = [&] {
      Launch launch(base_container_spec(shape, channel.theirs.get(), payload, agent),
                    runsc_.program, shape);
      folders.root.empty() ? launch.add_root_image(media.image)
                           : launch.add_root_folder(folders.root);
      if (media.layer != nullptr) launch.add_layer(media.layer_name, folders.layer);
      if (is_at_least(kFirstReleaseToNeedGofer) && !launch.has_gofer()) launch.add_gofer();
      launch.add_scratch((parts.scratch = file_for_vmm(host_.cache)).get());
      parts.has_gofer = launch.has_gofer();
      jail::ContainerSpec spec = snapshot == nullptr ? std::move(launch).to_boot(loader)
                                                     : std::move(launch).to_restore(*snapshot);
      // Under a small quota, a busy kernel could not be told from an idle one.
      spec.is_suspended_when_idle = !is_at_least(kFirstReleaseToIdle) && shape.millicpus >= 500;
      return spec;
    };
    auto jailed = co_await host_.jail.start(describe);
    co_return std::make_unique<GvisorMachine>(host_, std::move(jailed), std::move(parts));
  }

  [[nodiscard]] bool is_at_least(int release) const {
    return release_of(runsc_.version_output).value_or(release) >= release;
  }

  void make_boot_files() {
    payload_ = make_payload(host_.assets, compile_code_filter());
    agent_ = sealed_file("cloche-agent", host_.assets.at("guest/init"));
    loader_ = sealed_file("cloche-loader", host_.assets.at("gvisor-loader"));
  }

  const Host& host_;
  Installed runsc_;
  BootTrial trial_;
  bool lacks_descriptors_ = most_descriptors() < kLeastDescriptors;
  Fd payload_, agent_, loader_;  // Made on first use, since most runs start from a snapshot.
};

}  // namespace

Task<std::unique_ptr<Backend>> open(const Host& host, std::string program) {
  if (program.empty()) program = "runsc";
  constexpr std::string_view kRemedy =
      "; install runsc (on Debian 12, from backports), or name it in the setting `runsc`";
  const auto path = find_program(program);
  if (!path) fail(Fault::MissingDependency, quote(program), " was not found", kRemedy);
  Installed runsc = co_await Installed::at(*path, host.cache);
  if (!runsc.version_output.starts_with("runsc version") ||
      release_of(runsc.version_output).value_or(kOldestRelease) < kOldestRelease)
    fail(Fault::MissingDependency, quote(runsc.program.native()),
         " is not a runsc of July 2024 or later", kRemedy);
  co_return std::make_unique<GvisorBackend>(host, std::move(runsc));
}

}  // namespace cloche::backend::gvisor
