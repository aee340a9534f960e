// without FEATURE[,FEATURE] COMMAND...
// Runs a command on what looks like a host without `namespaces` or `landlock`. The first is what
// Docker's default filter does; the second is what an older kernel does.
#include <sched.h>
#include <seccomp.h>
#include <unistd.h>

#include <cerrno>
#include <string_view>

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  const std::string_view features = argv[1];
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  if (features.find("namespaces") != std::string_view::npos) {
    const scmp_arg_cmp new_user{0, SCMP_CMP_MASKED_EQ, CLONE_NEWUSER, CLONE_NEWUSER};
    seccomp_rule_add_array(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(clone), 1, &new_user);
    seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(unshare), 0);
    seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0);
  }
  if (features.find("landlock") != std::string_view::npos) {
    seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(landlock_create_ruleset), 0);
  }
  if (seccomp_load(filter) == 0) execvp(argv[2], argv + 2);
  return 127;
}
