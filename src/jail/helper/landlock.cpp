#include <linux/landlock.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"
#include "jail/helper/stages.h"

namespace cloche::jail {
namespace {

// Newer than the oldest headers that we build with. A kernel accepts trailing fields that are zero.
struct RulesetAttributes {
  uint64_t files, network, scopes;
};
constexpr uint64_t kTruncate = 1U << 14U;
constexpr uint64_t kDeviceIoctl = 1U << 15U;

// Everything that this version of Landlock can deny.
RulesetAttributes deniable(long version) {
  uint64_t files = (1U << 13U) - 1;
  if (version >= 2) files |= 1U << 13U;  // Links and renames between folders.
  if (version >= 3) files |= kTruncate;
  if (version >= 5) files |= kDeviceIoctl;
  return {.files = files,
          .network = version >= 4 ? 3U : 0U,  // TCP bind and connect.
          .scopes = version >= 6 ? 3U : 0U};  // Abstract sockets and signals.
}

}  // namespace

void restrict_files(const ConfinePlan& plan) {
  const auto denied =
      deniable(syscall(SYS_landlock_create_ruleset, nullptr, 0, LANDLOCK_CREATE_RULESET_VERSION));
  const Fd rules(static_cast<int>(
      check(syscall(SYS_landlock_create_ruleset, &denied, sizeof(denied), 0), "set up Landlock")));
  const auto allow = [&](int fd, uint64_t access) {
    const landlock_path_beneath_attr rule{.allowed_access = access & denied.files, .parent_fd = fd};
    // A file in memory takes no rule, and needs none.
    if (syscall(SYS_landlock_add_rule, rules.get(), LANDLOCK_RULE_PATH_BENEATH, &rule, 0) < 0 &&
        errno != EBADFD) {
      fail_system(errno, "add a Landlock rule");
    }
  };

  constexpr uint64_t kRead = LANDLOCK_ACCESS_FS_READ_FILE;
  constexpr uint64_t kWrite = LANDLOCK_ACCESS_FS_WRITE_FILE;
  for (const auto& path : plan.readable_paths) {
    const uint64_t list = fs::is_directory(path) ? LANDLOCK_ACCESS_FS_READ_DIR : 0;
    allow(open_file(path, O_PATH).get(), kRead | LANDLOCK_ACCESS_FS_EXECUTE | list);
  }
  for (const auto& path : plan.devices) {
    allow(open_file(path, O_PATH).get(), kRead | kWrite | kDeviceIoctl);
  }
  if (!plan.socket_folder.empty())
    allow(open_file(plan.socket_folder, O_PATH).get(), LANDLOCK_ACCESS_FS_MAKE_SOCK);
  for (const int fd : plan.readable_fds) allow(fd, kRead);
  for (const int fd : plan.writable_fds) allow(fd, kRead | kWrite | kTruncate);
  check(syscall(SYS_landlock_restrict_self, rules.get(), 0), "apply Landlock");
}

}  // namespace cloche::jail
