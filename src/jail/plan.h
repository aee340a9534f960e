// What `cloche` tells its helper program. The process tree around a VMM is:
//
//   cloche
//   └─ cloche-jail guard      holds the lifeline; makes and removes the cgroups
//      └─ bwrap               as vmm_user, inside the cgroups; makes the namespaces
//         └─ cloche-jail confine, which becomes the VMM: rlimits, Landlock, seccomp
//
// A sandbox that is not a VM has `cloche-jail container` in the place of the last two. Its child is
// PID 1 of the new namespaces. In a container, PID 1 executes the agent. For gVisor, PID 1 runs
// `runsc`, and is the parent of gVisor's kernel once that command has ended.
//
// The lifeline is a socket whose other end only `cloche` has. It closes however `cloche` ends, and
// the guard kills its child's whole process group and cleans up. If the guard is killed too, the
// parent-death signal takes the rest of the tree with it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace cloche::jail {

// The helper's descriptors. Those from kFirstGranted on are for the program that it runs.
inline constexpr int kPlanFd = 3;
inline constexpr int kLifelineFd = 4;
// For the guard's child, in the lifeline's place: a pipe that is closed once a daemon has started.
inline constexpr int kStartingFd = kLifelineFd;
inline constexpr int kHelperFd = 5;
inline constexpr int kReadyFd = 6;  // Gets one byte when the confinement is complete.
inline constexpr int kFirstGranted = 7;

// What the owner may write to the lifeline.
inline constexpr char kStayAwake = '+';
inline constexpr char kMaySleep = '-';

// The guard's exit code if the kernel has killed a part of the tree for lack of memory.
inline constexpr int kOutOfMemoryExit = 250;

struct CgroupSetting {
  std::string file, value;
  bool required = true;
};

struct CgroupPlan {
  std::string folder;
  std::string join_file;  // Empty if nobody joins it.
  std::vector<CgroupSetting> settings;
};

// The program's stdout is a pipe that it reads, and to which the guard writes while the cgroup has
// more shared memory than `bytes`. All of a gVisor sandbox's memory is of that kind.
struct MemoryAlarmPlan {
  bool is_enabled = false;
  std::string stat_file;  // The cgroup's memory.stat. Without it, the pipe stays silent.
  uint64_t bytes = 0;
  uint32_t cpus = 0;  // The number of CPUs bounds how fast the memory can grow.
  // Nothing can interrupt a system call that commits memory, such as mmap with MAP_POPULATE. So
  // while the host has memory to spare, the guard raises the cgroup's limit by `burst_bytes` for 30
  // s. The agent can then kill just that process, whereas the host's kernel would kill them all.
  uint64_t burst_bytes = 0;
  CgroupPlan with_burst, without_burst;
};

struct GuardPlan {
  std::vector<std::string> argv;
  // If not empty: the uid, the gid, and any supplementary groups to change to.
  std::vector<uint32_t> identity;
  std::vector<CgroupPlan> cgroups;
  bool has_daemon = false;  // As the container's plan says.
  // The daemon joins these once it has started. Its children do not.
  std::vector<CgroupPlan> daemon_cgroups;
  // Applied before the tree is killed, because processes with a low CPU weight exit slowly.
  std::vector<CgroupPlan> teardown_cgroups;
  MemoryAlarmPlan memory_alarm;
  int wake_fd = -1;        // If set, idle daemons are suspended until this can be read.
  std::string oom_events;  // If set, the cgroup file whose oom_kill count decides kOutOfMemoryExit.
  std::vector<std::string> epilogue;  // A command to run once everything has ended.
};

struct ConfinePlan {
  std::vector<std::string> argv;  // If empty, exit after the confinement: a trial.
  std::vector<std::string> env;
  bool landlock = false;
  std::vector<std::string> readable_paths;
  std::vector<std::string> devices;
  std::vector<int> readable_fds, writable_fds;  // Those that the program reopens by path.
  uint64_t largest_file = 0;
  // Where a VMM that cannot take open sockets may listen on its own. Requires namespaces.
  std::string socket_folder;
};

struct Mount {
  std::string target;
  std::string type;    // Empty for a read-only bind mount of a host path.
  std::string source;  // The host path, or the options of a new file system.
};

struct PlainFile {
  std::string path, content;
};

struct Link {
  std::string path, target;
};

struct Address {
  std::string text;
  uint8_t prefix = 0;
};

struct DaemonPlan {
  bool is_daemon = false;  // The program starts one and ends, so it cannot be PID 1.
  // The program is pinned to this many CPUs until it exits, which is how runsc learns the count.
  uint32_t cpus = 0;
  std::string crash_log;  // A file whose first line is written to stderr at the end.
};

// New namespaces of every kind, with one uid and a root of their own, and a program as PID 1.
struct ContainerPlan {
  std::vector<uint32_t> identity;  // As in GuardPlan. Applied after opening the host's paths.
  uint32_t uid = 0;                // The uid inside, which has every capability there.
  std::string root;                // A host folder, or "" for an empty root.
  std::vector<Mount> mounts;       // Besides /proc and /sys.
  std::vector<PlainFile> files;    // A file beneath /proc hides the kernel's file.
  std::vector<Link> links;
  std::vector<Address> loopback_addresses;  // With any, loopback is brought up.
  DaemonPlan daemon;
  std::vector<std::string> argv, env;
  int program = -1;  // A descriptor to execute instead of argv[0].
  int input = -1;
};

// A program in the namespaces of a running container, which also sees a folder that it may write.
struct ExecPlan {
  std::vector<uint32_t> identity;  // As in ContainerPlan.
  int host = -1;                   // A pidfd of the container's PID 1.
  std::string folder, target;
  std::vector<std::string> argv;
};

struct Plan {
  GuardPlan guard;
  ConfinePlan confine;
  ContainerPlan container;
  ExecPlan exec;
  int fd_count = kFirstGranted;
};

}  // namespace cloche::jail
