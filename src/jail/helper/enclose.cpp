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
#include "base/process.h"
#include "jail/helper/stages.h"

namespace cloche::jail {
namespace {

// Mounts that are attached nowhere yet, by the host's path. Unlike a path, one can be opened as
// root and used by vmm_user, who may not enter the cache.
using Views = std::map<std::string, Fd>;

Views open_views(const EnclosePlan& plan) {
  Views views;
  const auto add = [&](const std::string& path) {
    constexpr unsigned kHow = OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE;
    Fd& view = views[path] = Fd(check(open_tree(AT_FDCWD, path.c_str(), kHow), "mount ", path));
    mount_attr change{.attr_set = MOUNT_ATTR_RDONLY, .propagation = MS_PRIVATE};
    check(mount_setattr(view.get(), "", AT_EMPTY_PATH | AT_RECURSIVE, &change, sizeof(change)),
          "protect ", path);
  };
  if (!plan.root.empty()) add(plan.root);
  for (const Mount& mount : plan.mounts) {
    if (mount.type.empty()) add(mount.source);
  }
  return views;
}

void attach(const Fd& view, const char* target) {
  check(move_mount(view.get(), "", AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH), "mount ", target);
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
  check(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "part from the host's mounts");
}

// Nothing is made in the root until the host's is gone, so no link in an image can lead outside.
void change_root(const EnclosePlan& plan, const Views& views) {
  constexpr const char* kAnyFolder = "/dev";
  if (plan.root.empty()) {
    mount_new(kAnyFolder, "tmpfs", "mode=755");
    for (const char* name : {"proc", "sys"}) fs::create_directory(fs::path(kAnyFolder) / name);
  } else {
    attach(views.at(plan.root), kAnyFolder);
  }
  fs::current_path(kAnyFolder);
  // Through a link, a mount could land on the host's root, and be dropped in its place.
  for (const char* name : {"proc", "sys"}) {
    if (!fs::is_directory(fs::symlink_status(name)))
      fail(Fault::InvalidRequest, "the image's /", name, " is not a folder");
  }
  check(syscall(SYS_pivot_root, ".", "."), "change the root");
  // The kernel allows these two only while the host's are in sight. Programs do without the second.
  mount_new("/proc", "proc", "", MS_NODEV | MS_NOEXEC);
  mount("sysfs", "/sys", "sysfs", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, "");
  check(umount2(".", MNT_DETACH), "drop the host's root");
  fs::current_path("/");
}

void furnish(const EnclosePlan& plan, const Views& views) {
  for (const auto& [target, type, source] : plan.mounts) {
    if (type.empty() && !S_ISDIR(status_of(views.at(source).get()).st_mode)) {
      fs::create_directories(fs::path(target).parent_path());
      open_file(target, O_WRONLY | O_CREAT);
    } else {
      fs::create_directories(target);
    }
    type.empty() ? attach(views.at(source), target.c_str())
                 : mount_new(target.c_str(), type.c_str(), source.c_str());
  }
  for (const auto& [path, content] : plan.files) {
    fs::create_directories(fs::path(path).parent_path());
    write_all(open_file(path, O_WRONLY | O_CREAT, 0755).get(), content, path);
  }
  constexpr std::string_view kName = "cloche";
  check(sethostname(kName.data(), kName.size()), "name the sandbox");
}

// A program that is not root's keeps only ambient capabilities.
void pass_capabilities_on() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, 2> sets{};
  check(syscall(SYS_capget, &header, sets.data()), "read capabilities");
  for (auto& set : sets) set.inheritable = set.permitted;
  check(syscall(SYS_capset, &header, sets.data()), "keep capabilities");
  for (int each = 0; prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, each, 0, 0) == 0;) ++each;
}

[[noreturn]] void become_init(const EnclosePlan& plan, const Views& views) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  umask(022);
  change_root(plan, views);
  furnish(plan, views);
  const rlimit none{};
  check(setrlimit(RLIMIT_CORE, &none), "set a limit");
  if (plan.uid != 0) pass_capabilities_on();
  check(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "give up privileges");
  check(dup2(plan.input, STDIN_FILENO), "pass the channel on");
  write_all(kReadyFd, "!", "to cloche");
  close_range(kPlanFd, ~0U, CLOSE_RANGE_CLOEXEC);
  const std::string path = plan.program >= 0 ? path_of(plan.program) : plan.argv.at(0);
  execve(path.c_str(), c_strings(plan.argv).data(), c_strings(plan.env).data());
  fail_system(errno, "start " + plan.argv.at(0));
}

}  // namespace

int enclose(const EnclosePlan& plan) {
  const bool is_root = !plan.identity.empty();
  Views views;
  if (is_root) {
    views = open_views(plan);
    assume(plan.identity);
    // A change of uid has cleared both.
    prctl(PR_SET_DUMPABLE, 1);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
  }
  enter_namespaces(plan.uid);
  if (!is_root) views = open_views(plan);
  const pid_t init = check(fork(), "start a process");
  if (init == 0) become_init(plan, views);
  closefrom(kPlanFd);
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(init, &status, 0));
  _exit(exit_code_of(status));
}

}  // namespace cloche::jail
