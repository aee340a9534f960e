#include "backend/gvisor/launch.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <boost/json/serialize.hpp>

#include "backend/common/hosted.h"
#include "wire/messages.h"

namespace cloche::backend::gvisor {
namespace {

namespace json = boost::json;

// For gVisor's kernel, and for code that exceeds its memory limit before the agent notices.
constexpr uint64_t kHeadroomMb = 384;
constexpr uint64_t kBurstMb = 4096;
constexpr uint32_t kRunscTasks = 256;
constexpr const char* kCrashLog = "/tmp/crash";

json::object mount_of(std::string_view target, std::string_view type, std::string_view source,
                      json::array options) {
  return {
      {"destination", target}, {"type", type}, {"source", source}, {"options", std::move(options)}};
}

// These capabilities exist only inside gVisor, and only the agent has all of them.
json::object agent_process() {
  const json::array caps = {"CAP_SYS_ADMIN",    "CAP_SYS_RESOURCE", "CAP_SYS_PTRACE",
                            "CAP_SETUID",       "CAP_SETGID",       "CAP_CHOWN",
                            "CAP_FOWNER",       "CAP_KILL",         "CAP_NET_ADMIN",
                            "CAP_DAC_OVERRIDE", "CAP_NET_RAW",      "CAP_SETPCAP",
                            "CAP_SETFCAP",      "CAP_FSETID",       "CAP_MKNOD",
                            "CAP_SYS_CHROOT",   "CAP_AUDIT_WRITE",  "CAP_NET_BIND_SERVICE"};
  json::object process = {{"cwd", "/"}, {"noNewPrivileges", true}};
  process["args"].emplace_array().emplace_back("init");
  process["capabilities"] = {{"bounding", caps}, {"effective", caps}, {"permitted", caps}};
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

// runsc uses the jail's network, which has only loopback. Cloche makes the cgroups itself. Without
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

Launch::Launch(jail::ContainerSpec spec, const fs::path& runsc, Shape shape)
    : spec_(std::move(spec)),
      shape_(shape),
      mounts_{mount_of("/run", "tmpfs", "tmpfs", {"mode=755"}),
              // Code that fills /dev/shm hits its memory limit first.
              mount_of("/dev/shm", "tmpfs", "tmpfs",
                       {"mode=1777", cat("size=", shape.memory_mb * kMiB * 2).c_str()})} {
  jail::ContainerPlan& plan = spec_.plan;
  plan.mounts.insert(plan.mounts.end(), {{"/tmp", "tmpfs", "size=4m"}, {"/runsc", "", runsc}});
  // Since 2026, a release has helper programs in this folder.
  if (const fs::path helpers = runsc.parent_path() / "gvisor-bin"; fs::is_directory(helpers))
    plan.mounts.push_back({"/gvisor-bin", "", helpers});
  // If runsc from 2024 finds a certain file in this folder, it assumes that it is on the host's
  // network. Linux now has that file in every namespace.
  plan.mounts.push_back({"/proc/sys/net/core", "tmpfs", "size=4k"});
  for (const Subnet subnet : wire::kRestoreSubnets)
    plan.loopback_addresses.push_back({subnet.address, subnet.prefix});
  // When runsc does not make the cgroups, it sizes the sandbox's memory from /proc/meminfo.
  plan.files.push_back({"/proc/meminfo", cat("MemTotal: ", shape.memory_mb * kKiB, " kB\n")});
  plan.daemon = {.is_daemon = true, .cpus = shape.cpus, .crash_log = kCrashLog};
  spec_.memory_alarm = {.is_enabled = true,
                        .bytes = shape.memory_mb * kMiB,
                        .cpus = shape.cpus,
                        .burst_bytes = kBurstMb * kMiB};
  spec_.limits.memory_bytes = (shape.memory_mb + (shape.memory_mb / 8) + kHeadroomMb) * kMiB;
  spec_.limits.tasks = (3 * shape.max_processes) + kRunscTasks;
}

// A read-only mount is the safer way, but an image that has been replaced has no path any more.
void Launch::add_root_image(const store::Entry& image) {
  jail::ContainerPlan& plan = spec_.plan;
  if (image.is_current()) {
    plan.mounts.push_back({"/image.erofs", "", image.path() / "root"});
  } else {
    plan.links.push_back({"/image.erofs", path_of(spec_.pass(image.file("root")))});
  }
  plan.mounts.push_back({"/image", "tmpfs", "mode=755,size=4k"});  // For a gofer's mount points.
  annotations_["dev.gvisor.spec.rootfs.source"] = "/image.erofs";
  annotations_["dev.gvisor.spec.rootfs.type"] = "erofs";
}

void Launch::add_root_folder(const fs::path& folder) {
  auto& mounts = spec_.plan.mounts;
  // A gofer makes the mount points itself.
  mounts.insert(mounts.end(), {{"/image", "", folder}, {"/image/run", "tmpfs", "mode=755"}});
  has_gofer_ = true;
}

// The runsc of 2024 can restore no EROFS but the root.
void Launch::add_layer(std::string_view name, const fs::path& folder) {
  spec_.plan.mounts.push_back({"/layer", "", folder});
  mounts_.push_back(mount_of(cat(wire::kLayerFolder, '/', name), "bind", "/layer", {"ro"}));
  has_gofer_ = true;
}

void Launch::add_gofer() {
  spec_.plan.mounts.push_back({"/empty", "tmpfs", "size=4k"});
  mounts_.push_back(mount_of("/run/.gofer", "bind", "/empty", {"ro"}));
  has_gofer_ = true;
}

// With these annotations, runsc makes a tmpfs whose pages are in a file of that name in the source
// folder. Ours is a link to a file that has no name. The jail's root is read-only, so a runsc that
// wanted another name would fail, and not keep the pages in memory.
void Launch::add_scratch(int file) {
  constexpr const char* kFolder = "/scratch";
  spec_.plan.links.push_back(
      {cat(kFolder, "/.gvisor.filestore.", kSandboxName), path_of(spec_.pass(file))});
  // If the cache is a tmpfs, the cgroup is charged for the files, and for a full checkpoint too.
  if (struct statfs disk{}; fstatfs(file, &disk) == 0 && disk.f_type == TMPFS_MAGIC)
    spec_.limits.memory_bytes += (shape_.disk_mb * kMiB * 2) + (shape_.memory_mb * kMiB);
  const std::string size = scratch_size(shape_.disk_mb);
  mounts_.push_back(mount_of(wire::kScratch, "bind", kFolder, {size.c_str()}));
  for (const auto& [key, value] : {std::pair<const char*, std::string>{"source", kFolder},
                                   {"type", "tmpfs"},
                                   {"share", "container"},
                                   {"options", size}})
    annotations_[cat("dev.gvisor.spec.mount.scratch.", key)] = value;
}

jail::ContainerSpec Launch::to_boot(int loader) && {
  std::vector<std::string> arguments = {"run", cat("--exec-fd=", spec_.pass(loader))};
  for (const int fd : {wire::kPayloadFd, wire::kAgentFd})
    arguments.push_back(cat("--pass-fd=", fd, ':', fd));
  return std::move(*this).finish(arguments);
}

// Only the `runsc` command has these descriptors, and it ends when the sandbox has started.
jail::ContainerSpec Launch::to_restore(const store::Files& snapshot) && {
  // The CPU count that the code sees is in the snapshot. Two CPUs make system calls twice as fast.
  spec_.plan.daemon.cpus = std::max(shape_.cpus, 2U);
  for (const auto& [name, file] : snapshot)
    spec_.plan.links.push_back({"/snapshot/" + name, path_of(spec_.pass(file.get()))});
  return std::move(*this).finish({"restore", "--image-path=/snapshot"});
}

jail::ContainerSpec Launch::finish(const std::vector<std::string>& arguments) && {
  json::object oci_spec = {{"ociVersion", "1.0.0"},
                           {"hostname", "cloche"},
                           {"process", agent_process()},
                           {"mounts", std::move(mounts_)},
                           {"annotations", std::move(annotations_)}};
  oci_spec["root"] = {{"path", "/image"}, {"readonly", true}};
  oci_spec["linux"].emplace_object()["namespaces"] = sandbox_namespaces();

  jail::ContainerPlan& plan = spec_.plan;
  plan.files.push_back({"/bundle/config.json", json::serialize(oci_spec)});
  // `restore` refuses --rootless. Without that option, in a jail with one uid, runsc starts a gofer
  // only as uid 0, and disables directfs only as another uid.
  plan.uid = has_gofer_ ? 0 : wire::kUser;
  plan.argv = runsc_command(has_gofer_);
  plan.argv.insert(plan.argv.end(), arguments.begin(), arguments.end());
  plan.argv.insert(plan.argv.end(), {"--detach", "--bundle=/bundle", kSandboxName});
  return std::move(spec_);
}

}  // namespace cloche::backend::gvisor
