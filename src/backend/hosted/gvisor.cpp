// The gVisor backend. `runsc` runs rootless, in namespaces that show it nothing else of the host.
#include <boost/json/serialize.hpp>

#include "backend/hosted/hosted.h"
#include "backend/installed.h"
#include "base/error.h"
#include "base/process.h"
#include "wire/messages.h"

namespace cloche::backend::hosted {
namespace {

namespace json = boost::json;

// Older ones reject a flag that today's `ls` passes to `statx`.
constexpr int kOldestRelease = 2024'00'00;
// The agent ends code that passes its memory, but it looks only now and then.
constexpr uint64_t kSpareMb = 384;
constexpr uint32_t kRunscTasks = 256;

constexpr const char* kAgent = "/run/kit/init";

json::object mount_of(std::string_view target, std::string_view type, std::string_view source,
                      json::array options) {
  return {
      {"destination", target}, {"type", type}, {"source", source}, {"options", std::move(options)}};
}

// The capabilities are gVisor's own, and are the agent's alone.
std::string bundle_for(const Folders& folders, const std::string& scratch_size) {
  const json::array powers = {"CAP_SYS_ADMIN", "CAP_SYS_RESOURCE", "CAP_SYS_PTRACE",
                              "CAP_SETUID",    "CAP_SETGID",       "CAP_CHOWN",
                              "CAP_FOWNER",    "CAP_DAC_OVERRIDE", "CAP_KILL"};
  json::object process = {{"cwd", "/"}, {"noNewPrivileges", true}};
  process["args"].emplace_array().emplace_back(kAgent);
  process["env"].emplace_array().emplace_back("cloche_habitat=gvisor");
  process["capabilities"] = {{"bounding", powers}, {"effective", powers}, {"permitted", powers}};

  json::array mounts = {mount_of("/run", "tmpfs", "tmpfs", {"mode=755"}),
                        mount_of("/run/kit", "bind", "/run/kit", {"ro"}),
                        mount_of(wire::kScratch, "tmpfs", "tmpfs", {scratch_size.c_str()}),
                        mount_of("/dev/shm", "tmpfs", "tmpfs", {"mode=1777"})};
  if (!folders.layer.empty())
    mounts.push_back(mount_of(folders.layer_target.native(), "bind", "/layer", {"ro"}));

  json::object spec = {
      {"ociVersion", "1.0.0"}, {"hostname", "cloche"}, {"process", process}, {"mounts", mounts}};
  spec["root"] = {{"path", "/image"}, {"readonly", true}};
  auto& namespaces = spec["linux"].emplace_object()["namespaces"].emplace_array();
  for (const char* kind : {"pid", "mount", "ipc", "uts"})
    namespaces.emplace_back(json::object{{"type", kind}});
  return json::serialize(spec);
}

class Gvisor final : public HostedBackend {
 public:
  Gvisor(const Host& host, Installed runsc)
      : HostedBackend(host, "gvisor", {Layer::Gvisor, Layer::Seccomp}),
        assets_(host.assets),
        runsc_(std::move(runsc)) {}

  [[nodiscard]] std::string description() const override {
    return cat("gVisor ", printable(field(runsc_.banner, "runsc version")));
  }

 private:
  void complete(jail::Enclosure& enclosure, const Folders& folders, Shape shape) const override {
    jail::EnclosePlan& plan = enclosure.plan;
    // It wants to make the mount points itself.
    plan.mounts.insert(plan.mounts.end(), {{"/image", "", folders.image},
                                           {"/image/run", "tmpfs", "mode=755"},
                                           {"/tmp", "tmpfs", ""}});
    if (!folders.layer.empty()) plan.mounts.push_back({"/layer", "", folders.layer});
    plan.mounts.push_back({"/runsc", "", runsc_.program});
    plan.files.push_back({kAgent, std::string(assets_.at("guest/init"))});
    plan.files.push_back({"/bundle/config.json", bundle_for(folders, scratch_size(shape))});
    // With seccomp, gVisor confines its own kernel. The cgroups are ours to make.
    plan.argv = {"/runsc",
                 "--rootless",
                 "--network=none",
                 "--ignore-cgroups",
                 "--root=/tmp/state",
                 "--overlay2=none",
                 "--file-access-mounts=exclusive",
                 "run",
                 "--bundle=/bundle",
                 "cloche"};
    enclosure.budget.memory_bytes = (shape.memory_mb + (shape.memory_mb / 8) + kSpareMb) * kMiB;
    enclosure.budget.tasks = (3 * shape.max_processes) + kRunscTasks;
  }

  const Assets& assets_;
  Installed runsc_;
};

// The date in its version. A build from source has none.
std::optional<int> release_of(std::string_view banner) {
  const std::string_view version = field(banner, "runsc version");
  const size_t year = version.find("20");
  return year == std::string_view::npos ? std::nullopt : parse_number<int>(version.substr(year, 8));
}

}  // namespace

Task<std::unique_ptr<Backend>> open_gvisor(const Host& host, std::string program) {
  if (program.empty()) program = "runsc";
  constexpr std::string_view kRemedy =
      "; install runsc (on Debian 12, from backports), or name it in the setting `runsc`";
  const auto path = find_program(program);
  if (!path) fail(Fault::MissingDependency, quote(program), " was not found", kRemedy);
  Installed runsc = co_await Installed::at(*path, host.cache);
  if (!runsc.banner.starts_with("runsc version") ||
      release_of(runsc.banner).value_or(kOldestRelease) < kOldestRelease)
    fail(Fault::MissingDependency, quote(runsc.program.native()),
         " is not a runsc of 2024 or later", kRemedy);
  co_return std::make_unique<Gvisor>(host, std::move(runsc));
}

}  // namespace cloche::backend::hosted
