#include "backend/gvisor/launch.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <boost/json/serialize.hpp>

#include "backend/hosted.h"
#include "wire/messages.h"

namespace cloche::backend::gvisor {
namespace {

namespace json = boost::json;

// For gVisor's kernel, and for code that passes its memory before the agent sees that.
constexpr uint64_t kSpareMb = 384;
constexpr uint64_t kLoanMb = 4096;
constexpr uint32_t kRunscTasks = 256;
constexpr const char* kCrashLog = "/tmp/crash";

json::object mount_of(std::string_view target, std::string_view type, std::string_view source,
                      json::array options) {
  return {
      {"destination", target}, {"type", type}, {"source", source}, {"options", std::move(options)}};
}

// The capabilities are gVisor's own, and are the agent's alone.
json::object agent_process() {
  const json::array powers = {"CAP_SYS_ADMIN", "CAP_SYS_RESOURCE", "CAP_SYS_PTRACE", "CAP_SETUID",
                              "CAP_SETGID",    "CAP_CHOWN",        "CAP_FOWNER",     "CAP_KILL",
                              "CAP_NET_ADMIN", "CAP_DAC_OVERRIDE", "CAP_NET_RAW"};
  json::object process = {{"cwd", "/"}, {"noNewPrivileges", true}};
  process["args"].emplace_array().emplace_back("init");
  process["capabilities"] = {{"bounding", powers}, {"effective", powers}, {"permitted", powers}};
  return process;
}

json::array sandbox_namespaces() {
  json::array namespaces;
  for (const char* kind : {"pid", "mount", "ipc", "uts"})
    namespaces.emplace_back(json::object{{"type", kind}});
  namespaces.emplace_back(json::object{{"type", "network"}, {"path", "/proc/self/ns/net"}});
  return namespaces;
}

}  // namespace

// The network is the jail's, which has only loopback. The cgroups are ours to make. Without
// directfs, gVisor's kernel has no capabilities, and its seccomp filter lets it open no file.
std::vector<std::string> runsc_command(bool has_gofer) {
  return {"/runsc",
          "--root=/tmp/state",
          "--network=sandbox",
          "--net-raw",
          "--ignore-cgroups",
          "--overlay2=none",
          "--file-access-mounts=exclusive",
          cat("--directfs=", has_gofer ? "true" : "false"),
          cat("--panic-log=", kCrashLog)};
}

Launch::Launch(jail::Enclosure enclosure, const fs::path& runsc, Shape shape)
    : enclosure_(std::move(enclosure)),
      shape_(shape),
      mounts_{mount_of("/run", "tmpfs", "tmpfs", {"mode=755"}),
              // Code that fills it meets its limit on memory first.
              mount_of("/dev/shm", "tmpfs", "tmpfs",
                       {"mode=1777", cat("size=", shape.memory_mb * kMiB * 2).c_str()})} {
  jail::EnclosePlan& plan = enclosure_.plan;
  plan.mounts.insert(plan.mounts.end(), {{"/tmp", "tmpfs", "size=4m"}, {"/runsc", "", runsc}});
  // Since 2026, a release has more programs there.
  if (const fs::path more = runsc.parent_path() / "gvisor-bin"; fs::is_directory(more))
    plan.mounts.push_back({"/gvisor-bin", "", more});
  // The runsc of 2024 takes a file in there for a sign of the host's network. Linux now has it in
  // every namespace.
  plan.mounts.push_back({"/proc/sys/net/core", "tmpfs", "size=4k"});
  for (const Subnet subnet : wire::kRestoreSubnets)
    plan.loopback_addresses.push_back({subnet.address, subnet.prefix});
  show_own_memory();
  plan.daemon = {.is_daemon = true, .cpus = shape.cpus, .crash_log = kCrashLog};
  enclosure_.memory_alarm = {.is_wanted = true,
                             .bytes = shape.memory_mb * kMiB,
                             .cpus = shape.cpus,
                             .loan_bytes = kLoanMb * kMiB};
  enclosure_.budget.memory_bytes = (shape.memory_mb + (shape.memory_mb / 8) + kSpareMb) * kMiB;
  enclosure_.budget.tasks = (3 * shape.max_processes) + kRunscTasks;
}

// Without cgroups of its own making, runsc gives a sandbox all the memory that it reads of there.
void Launch::show_own_memory() {
  enclosure_.plan.files.push_back(
      {"/proc/meminfo", cat("MemTotal: ", shape_.memory_mb * kKiB, " kB\n")});
}

// A read-only mount is the safer way, but an image that has been replaced has no path any more.
void Launch::add_root_image(const image::Entry& image) {
  jail::EnclosePlan& plan = enclosure_.plan;
  if (image.is_current()) {
    plan.mounts.push_back({"/image.erofs", "", image.path() / "root"});
  } else {
    plan.links.push_back({"/image.erofs", path_of(enclosure_.pass(image.file("root")))});
  }
  plan.mounts.push_back({"/image", "tmpfs", "mode=755,size=4k"});  // For a gofer's mount points.
  annotations_["dev.gvisor.spec.rootfs.source"] = "/image.erofs";
  annotations_["dev.gvisor.spec.rootfs.type"] = "erofs";
}

void Launch::add_root_folder(const fs::path& folder) {
  auto& mounts = enclosure_.plan.mounts;
  // A gofer makes the mount points itself.
  mounts.insert(mounts.end(), {{"/image", "", folder}, {"/image/run", "tmpfs", "mode=755"}});
  has_gofer_ = true;
}

// The runsc of 2024 can restore no EROFS but the root.
void Launch::add_layer(std::string_view name, const fs::path& folder) {
  enclosure_.plan.mounts.push_back({"/layer", "", folder});
  mounts_.push_back(mount_of(cat(wire::kLayerFolder, '/', name), "bind", "/layer", {"ro"}));
  has_gofer_ = true;
}

void Launch::add_gofer() {
  enclosure_.plan.mounts.push_back({"/empty", "tmpfs", "size=4k"});
  mounts_.push_back(mount_of("/run/.gofer", "bind", "/empty", {"ro"}));
  has_gofer_ = true;
}

// With these annotations, runsc makes a tmpfs whose pages are in a file of that name in the source
// folder. Ours is a link to a file that has no name. The jail's root is read-only, so a runsc that
// wanted another name would fail, and not keep the pages in memory.
void Launch::add_scratch(int file) {
  constexpr const char* kFolder = "/scratch";
  enclosure_.plan.links.push_back(
      {cat(kFolder, "/.gvisor.filestore.", kSandboxName), path_of(enclosure_.pass(file))});
  // In a cache that is in memory, the cgroup is charged for the files, and for a checkpoint of all.
  if (struct statfs disk{}; fstatfs(file, &disk) == 0 && disk.f_type == TMPFS_MAGIC)
    enclosure_.budget.memory_bytes += (shape_.disk_mb * kMiB * 2) + (shape_.memory_mb * kMiB);
  const std::string size = scratch_size(shape_.disk_mb);
  mounts_.push_back(mount_of(wire::kScratch, "bind", kFolder, {size.c_str()}));
  for (const auto& [key, value] : {std::pair<const char*, std::string>{"source", kFolder},
                                   {"type", "tmpfs"},
                                   {"share", "container"},
                                   {"options", size}})
    annotations_[cat("dev.gvisor.spec.mount.scratch.", key)] = value;
}

jail::Enclosure Launch::to_boot(int loader) && {
  std::vector<std::string> arguments = {"run", cat("--exec-fd=", enclosure_.pass(loader))};
  for (const int fd : {wire::kKitFd, wire::kAgentFd})
    arguments.push_back(cat("--pass-fd=", fd, ':', fd));
  return std::move(*this).finish(arguments);
}

// Only the `runsc` command has these descriptors, and it ends when the sandbox has started.
jail::Enclosure Launch::to_restore(const image::Files& snapshot) && {
  // The number that the code sees is in the snapshot. With two, system calls are twice as quick.
  enclosure_.plan.daemon.cpus = std::max(shape_.cpus, 2U);
  for (const auto& [name, file] : snapshot)
    enclosure_.plan.links.push_back({"/snapshot/" + name, path_of(enclosure_.pass(file.get()))});
  return std::move(*this).finish({"restore", "--image-path=/snapshot"});
}

jail::Enclosure Launch::finish(const std::vector<std::string>& arguments) && {
  json::object spec = {{"ociVersion", "1.0.0"},
                       {"hostname", "cloche"},
                       {"process", agent_process()},
                       {"mounts", std::move(mounts_)},
                       {"annotations", std::move(annotations_)}};
  spec["root"] = {{"path", "/image"}, {"readonly", true}};
  spec["linux"].emplace_object()["namespaces"] = sandbox_namespaces();

  jail::EnclosePlan& plan = enclosure_.plan;
  plan.files.push_back({"/bundle/config.json", json::serialize(spec)});
  // `restore` refuses --rootless. With a jail of one uid, runsc then starts a gofer only as uid 0,
  // and does without directfs only as another.
  plan.uid = has_gofer_ ? 0 : wire::kUser;
  plan.argv = runsc_command(has_gofer_);
  plan.argv.insert(plan.argv.end(), arguments.begin(), arguments.end());
  plan.argv.insert(plan.argv.end(), {"--detach", "--bundle=/bundle", kSandboxName});
  return std::move(enclosure_);
}

}  // namespace cloche::backend::gvisor
