#include <linux/capability.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <map>

#include "base/error.h"
#include "base/netlink.h"
#include "base/process.h"
#include "jail/helper/stages.h"

namespace cloche::jail {
namespace {

// Detached mounts, keyed by host path. Unlike a path, a detached mount can be opened by root and
// then used by vmm_user, who may not enter the cache.
using DetachedMounts = std::map<std::string, Fd>;

Fd clone_mount(const std::string& path, uint64_t attributes) {
  constexpr unsigned kFlags = OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE;
  Fd tree(check(open_tree(AT_FDCWD, path.c_str(), kFlags), "mount ", path));
  mount_attr change{.attr_set = attributes, .propagation = MS_PRIVATE};
  check(mount_setattr(tree.get(), "", AT_EMPTY_PATH | AT_RECURSIVE, &change, sizeof(change)),
        "protect ", path);
  return tree;
}

DetachedMounts clone_mounts(const ContainerPlan& plan) {
  DetachedMounts detached;
  const auto add = [&](const std::string& path) {
    detached[path] = clone_mount(path, MOUNT_ATTR_RDONLY);
  };
  if (!plan.root.empty()) add(plan.root);
  for (const Mount& mount : plan.mounts) {
    if (mount.type.empty()) add(mount.source);
  }
  return detached;
}

void attach(const Fd& tree, const char* target) {
  check(move_mount(tree.get(), "", AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH), "mount ", target);
}

void mount_new(const char* target, const char* type, const char* options, unsigned long flags = 0) {
  check(mount(type, target, type, flags | MS_NOSUID, options), "mount ", target);
}

void enter_namespaces(uint32_t inner_id) {
  const std::string user = cat(inner_id, ' ', geteuid(), " 1");
  const std::string group = cat(inner_id, ' ', getegid(), " 1");
  check(unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC |
                CLONE_NEWUTS | CLONE_NEWCGROUP),
        "make namespaces");
  write_file("/proc/self/setgroups", "deny");
  write_file("/proc/self/uid_map", user);
  write_file("/proc/self/gid_map", group);
  check(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "make the mounts private");
}

// Creates nothing in the new root until the host's is unmounted, so no link in an image can escape.
void change_root(const ContainerPlan& plan, const DetachedMounts& detached) {
  constexpr const char* kAnyFolder = "/dev";
  if (plan.root.empty()) {
    mount_new(kAnyFolder, "tmpfs", "mode=755");
    for (const char* name : {"proc", "sys"}) fs::create_directory(fs::path(kAnyFolder) / name);
  } else {
    attach(detached.at(plan.root), kAnyFolder);
  }
  fs::current_path(kAnyFolder);
  // Through a link, a mount could land on the host's root, and be dropped in its place.
  for (const char* name : {"proc", "sys"}) {
    if (!fs::is_directory(fs::symlink_status(name)))
      fail(Fault::InvalidRequest, "the image's /", name, " is not a folder");
  }
  check(syscall(SYS_pivot_root, ".", "."), "change the root");
  // Both need the host's /proc and /sys to be still visible. Programs can do without /sys.
  mount_new("/proc", "proc", "", MS_NODEV | MS_NOEXEC);
  mount("sysfs", "/sys", "sysfs", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, "");
  check(umount2(".", MNT_DETACH), "drop the host's root");
  fs::current_path("/");
}

void populate_root(const ContainerPlan& plan, const DetachedMounts& detached) {
  // The kernel lets a program mount a new /proc only if a fully visible /proc is mounted already.
  if (plan.daemon.is_daemon) {
    fs::create_directories("/hiding/whole");
    mount_new("/hiding/whole", "proc", "", MS_NODEV | MS_NOEXEC);
  }
  for (const auto& [target, type, source] : plan.mounts) {
    if (type.empty() && !S_ISDIR(status_of(detached.at(source).get()).st_mode)) {
      fs::create_directories(fs::path(target).parent_path());
      open_file(target, O_WRONLY | O_CREAT);
    } else {
      fs::create_directories(target);
    }
    type.empty() ? attach(detached.at(source), target.c_str())
                 : mount_new(target.c_str(), type.c_str(), source.c_str());
  }
  for (const auto& [path, content] : plan.files) {
    const bool hides = path.starts_with("/proc/");
    const fs::path backing_file = hides ? "/hiding" + path : path;
    fs::create_directories(backing_file.parent_path());
    write_file(backing_file, content);
    if (hides) attach(clone_mount(backing_file, MOUNT_ATTR_RDONLY), path.c_str());
  }
  for (const auto& [path, target] : plan.links) {
    fs::create_directories(fs::path(path).parent_path());
    fs::create_symlink(target, path);
  }
  if (plan.root.empty())
    check(mount("", "/", "", MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID, ""), "protect the root");
  if (!plan.loopback_addresses.empty()) {
    const Netlink kernel;
    kernel.set_up(kLoopbackInterface);
    for (const auto& [text, prefix] : plan.loopback_addresses)
      kernel.add_address(kLoopbackInterface, {text.c_str(), prefix});
  }
  constexpr std::string_view kName = "cloche";
  check(sethostname(kName.data(), kName.size()), "name the sandbox");
}

// Across exec, a user other than root keeps only ambient capabilities.
void raise_ambient_capabilities() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, 2> sets{};
  check(syscall(SYS_capget, &header, sets.data()), "read capabilities");
  for (auto& set : sets) set.inheritable = set.permitted;
  check(syscall(SYS_capset, &header, sets.data()), "keep capabilities");
  for (int each = 0; prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, each, 0, 0) == 0;) ++each;
}

[[noreturn]] void execute(const std::string& path, const std::vector<std::string>& argv,
                          const std::vector<std::string>& env) {
  const rlimit none{};
  check(setrlimit(RLIMIT_CORE, &none), "set a limit");
  if (geteuid() != 0) raise_ambient_capabilities();
  check(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "give up privileges");
  close_range(kPlanFd, kFirstGranted - 1, CLOSE_RANGE_CLOEXEC);
  execve(path.c_str(), c_strings(argv).data(), c_strings(env).data());
  fail_system(errno, "start " + argv.at(0));
}

[[noreturn]] void run_init(const ContainerPlan& plan, DetachedMounts detached) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  umask(022);
  change_root(plan, detached);
  populate_root(plan, detached);
  detached.clear();
  check(dup2(plan.input, STDIN_FILENO), "pass the channel on");
  close(plan.input);
  write_all(kReadyFd, "!", "to cloche");
  const std::string path = plan.program >= 0 ? path_of(plan.program) : plan.argv.at(0);
  if (plan.daemon.is_daemon) supervise(plan.daemon, [&] { execute(path, plan.argv, plan.env); });
  execute(path, plan.argv, plan.env);
}

void drop_root(std::span<const uint32_t> identity) {
  switch_identity(identity);
  // The change of uid has cleared both of these settings.
  prctl(PR_SET_DUMPABLE, 1);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
}

// Only children enter the pid namespace that this process has made or joined.
[[noreturn]] void exit_with_child(const std::function<void()>& body) {
  const pid_t child = check(fork(), "start a process");
  if (child == 0) body();
  closefrom(kPlanFd);
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  _exit(exit_code_of(status));
}

}  // namespace

int run_container(const ContainerPlan& plan) {
  const bool is_root = !plan.identity.empty();
  DetachedMounts detached;
  if (is_root) {
    detached = clone_mounts(plan);
    drop_root(plan.identity);
  }
  enter_namespaces(plan.uid);
  if (!is_root) detached = clone_mounts(plan);
  exit_with_child([&] { run_init(plan, std::move(detached)); });
}

// The folder is mounted in a copy of the container's mounts, so nothing that runs there sees it.
int exec_in(const ExecPlan& plan) {
  constexpr uint64_t kAttributes = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC;
  const bool is_root = !plan.identity.empty();
  Fd tree;
  if (is_root) {
    check(chown(plan.folder.c_str(), plan.identity[0], plan.identity[1]), "chown ", plan.folder);
    tree = clone_mount(plan.folder, kAttributes);
    drop_root(plan.identity);
  }
  check(setns(plan.host, CLONE_NEWUSER), "enter the jail");
  if (!is_root) {
    check(unshare(CLONE_NEWNS), "make a namespace");
    tree = clone_mount(plan.folder, kAttributes);
  }
  check(setns(plan.host, CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS),
        "enter the jail");
  close(plan.host);
  check(unshare(CLONE_NEWNS), "make a namespace");
  fs::create_directories(plan.target);
  attach(tree, plan.target.c_str());
  exit_with_child([&] { execute(plan.argv.at(0), plan.argv, {}); });
}

}  // namespace cloche::jail
