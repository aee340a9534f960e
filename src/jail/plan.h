// What `cloche` tells its helper program. The process tree around a VMM is:
//
//   cloche
//   └─ cloche-jail guard      holds the lifeline; makes and removes the cgroups
//      └─ bwrap               as vmm_user, inside the cgroups; makes the namespaces
//         └─ cloche-jail confine, which becomes the VMM: rlimits, Landlock, seccomp
//
// The lifeline is a pipe that only `cloche` can write to. However `cloche` ends, the pipe closes,
// and the guard kills its child's whole process group and cleans up. If the guard is killed too,
// the parent-death signal takes the rest of the tree with it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace cloche::jail {

// The helper's descriptors. Those from kFirstGranted on are for the program that it runs.
inline constexpr int kPlanFd = 3;
inline constexpr int kLifelineFd = 4;
inline constexpr int kHelperFd = 5;
inline constexpr int kReadyFd = 6;  // Gets one byte when the confinement is complete.
inline constexpr int kFirstGranted = 7;

struct CgroupSetting {
  std::string file, value;
  bool required = true;
};

struct CgroupPlan {
  std::string folder;
  std::string join_file;
  std::vector<CgroupSetting> settings;
};

struct GuardPlan {
  std::vector<std::string> argv;
  // If not empty: the uid, the gid, and any supplementary groups to change to.
  std::vector<uint32_t> identity;
  std::vector<CgroupPlan> cgroups;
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
};

struct Plan {
  GuardPlan guard;
  ConfinePlan confine;
  int fd_count = kFirstGranted;
};

}  // namespace cloche::jail
