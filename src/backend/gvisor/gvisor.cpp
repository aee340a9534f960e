#include "backend/gvisor/gvisor.h"

#include <sched.h>
#include <sys/resource.h>

#include "backend/boot_files.h"
#include "backend/boot_trial.h"
#include "backend/gvisor/launch.h"
#include "backend/gvisor/machine.h"
#include "backend/hosted.h"
#include "backend/installed.h"
#include "backend/kvm.h"
#include "base/process.h"
#include "image/erofs.h"
#include "image/tree.h"
#include "jail/seccomp_filter.h"

namespace cloche::backend::gvisor {
namespace {

// Debian's. Older ones lack options that a checkpoint takes, or cannot run today's `ls`.
constexpr int kOldestRelease = 2024'07'00;
// From then on, runsc opens the scratch file only if it starts a gofer.
constexpr int kFirstReleaseToNeedGofer = 2024'12'00;
constexpr int kFirstReleaseToIdle = 2026'07'00;  // Without using CPU.
constexpr rlim_t kLeastDescriptors = 512;        // runsc moves its own to 256 and up.
constexpr Duration kTrialTime = 10min;           // An image of an older Cloche is unpacked first.

// The date in its version. A build from source has none.
std::optional<int> release_of(std::string_view banner) {
  const std::string_view version = field(banner, "runsc version");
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
  return filter.compile();
}

class GvisorBackend final : public Backend {
 public:
  GvisorBackend(const Host& host, Installed runsc)
      : host_(host),
        runsc_(std::move(runsc)),
        trial_(host.cache, cat("gvisor ", runsc_.identity, host.assets.digest), kTrialTime) {}

  [[nodiscard]] Capabilities capabilities() const override {
    return {.snapshots = true, .rehearsal = Rehearsal::WhenQuiet};
  }
  [[nodiscard]] std::optional<std::string> obstacle() const override {
    if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_max < kLeastDescriptors)
      return cat("needs ", kLeastDescriptors, " descriptors; raise `ulimit -n`");
    const auto& failure = trial_.failure();
    if (!failure) return lack_of(Layer::Namespaces, isolation());
    return cat("did not start a sandbox (", *failure,
               "); repair runsc, then run `cloche cache prune` to try it again");
  }
  Task<> settle(const image::Entry& image) override {
    if (!obstacle()) co_await trial_.run(*this, image);
  }
  [[nodiscard]] Isolation isolation() const override {
    return hosted_isolation(host_.jail, "gvisor", {Layer::Gvisor, Layer::Seccomp});
  }
  [[nodiscard]] std::string description() const override {
    return cat("gVisor ", printable(field(runsc_.banner, "runsc version")));
  }
  [[nodiscard]] std::string fingerprint() const override {
    return cat(runsc_.identity, cpu_identity());
  }

  Task<std::unique_ptr<Machine>> boot(Media media, Shape shape, bool /*savable*/) override {
    return start(media, shape, nullptr);
  }
  Task<std::unique_ptr<Machine>> restore(Media media, Shape shape,
                                         const image::Files& snapshot) override {
    return start(media, shape, &snapshot);
  }

 private:
  Task<std::unique_ptr<Machine>> start(Media media, Shape shape, const image::Files* snapshot) {
    if (snapshot == nullptr && !loader_) make_boot_files();
    SocketPair channel = make_socket_pair();
    GvisorMachine::Parts parts{std::move(channel.ours), file_for_vmm(host_.cache)};
    Launch launch(usual_enclosure(shape, channel.theirs.get(), kit_.get(), agent_.get()),
                  runsc_.program, shape);
    if (image::has_whole_blocks(media.image.file("root"))) {
      launch.add_root_image(media.image);
    } else {
      auto tree = co_await image::unpack(host_.cache, media.image, "root", host_.progress);
      launch.add_root_folder(parts.trees.emplace_back(std::move(tree)).tree());
    }
    if (media.layer != nullptr) {
      auto tree = co_await image::unpack(host_.cache, *media.layer, "layer", host_.progress);
      launch.add_layer(media.layer_name, parts.trees.emplace_back(std::move(tree)).tree());
    }
    if (is_at_least(kFirstReleaseToNeedGofer) && !launch.has_gofer()) launch.add_gofer();
    launch.add_scratch(parts.scratch.get());
    parts.has_gofer = launch.has_gofer();
    parts.shape = shape;
    jail::Enclosure enclosure = snapshot == nullptr ? std::move(launch).to_boot(loader_.get())
                                                    : std::move(launch).to_restore(*snapshot);
    // Under a small quota, a busy kernel could not be told from an idle one.
    enclosure.is_suspended_when_idle = !is_at_least(kFirstReleaseToIdle) && shape.millicpus >= 500;
    auto inmate = co_await host_.jail.start(std::move(enclosure));
    co_return std::make_unique<GvisorMachine>(host_, std::move(inmate), std::move(parts));
  }

  [[nodiscard]] bool is_at_least(int release) const {
    return release_of(runsc_.banner).value_or(release) >= release;
  }

  void make_boot_files() {
    kit_ = make_kit(host_.assets, compile_code_filter());
    agent_ = sealed_file("cloche-agent", host_.assets.at("guest/init"));
    loader_ = sealed_file("cloche-loader", host_.assets.at("gvisor-loader"));
  }

  const Host& host_;
  Installed runsc_;
  BootTrial trial_;
  Fd kit_, agent_, loader_;  // Made on first use, since most runs start from a snapshot.
};

}  // namespace

Task<std::unique_ptr<Backend>> open(const Host& host, std::string program) {
  if (program.empty()) program = "runsc";
  constexpr std::string_view kRemedy =
      "; install runsc (on Debian 12, from backports), or name it in the setting `runsc`";
  const auto path = find_program(program);
  if (!path) fail(Fault::MissingDependency, quote(program), " was not found", kRemedy);
  Installed runsc = co_await Installed::at(*path, host.cache);
  if (!runsc.banner.starts_with("runsc version") ||
      release_of(runsc.banner).value_or(kOldestRelease) < kOldestRelease)
    fail(Fault::MissingDependency, quote(runsc.program.native()),
         " is not a runsc of July 2024 or later", kRemedy);
  co_return std::make_unique<GvisorBackend>(host, std::move(runsc));
}

}  // namespace cloche::backend::gvisor
