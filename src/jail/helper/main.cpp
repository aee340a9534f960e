// cloche-jail: a small static program that `cloche` embeds and runs from memory.
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "base/codec.h"
#include "base/process.h"
#include "jail/helper/stages.h"

namespace cloche::jail {
namespace {

int confine(const ConfinePlan& plan) {
  const auto limit = [](auto resource, rlim_t most) {
    rlimit now{};
    getrlimit(resource, &now);
    now.rlim_cur = now.rlim_max = std::min(most, now.rlim_max);
    check(setrlimit(resource, &now), "set a limit");
  };
  limit(RLIMIT_CORE, 0);
  limit(RLIMIT_NOFILE, 1024);
  limit(RLIMIT_FSIZE, plan.largest_file);
  check(chdir("/"), "leave the working folder");
  check(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "give up privileges");
  if (plan.landlock) restrict_files(plan);
  restrict_system_calls(plan);
  write_all(kReadyFd, "!", "to cloche");
  if (plan.argv.empty()) return 0;

  for (int fd = kPlanFd; fd < kFirstGranted; ++fd) close(fd);
  execve(plan.argv[0].c_str(), c_strings(plan.argv).data(), c_strings(plan.env).data());
  fail_system(errno, "start " + plan.argv[0]);
}

}  // namespace
}  // namespace cloche::jail

int main(int argc, char** argv) {
  using namespace cloche;
  try {
    const size_t size = status_of(jail::kPlanFd).st_size;
    const auto plan = decode<jail::Plan>(read_at(jail::kPlanFd, 0, size));
    closefrom(plan.fd_count);
    const std::string_view job = argc == 2 ? argv[1] : "";
    if (job == "container") return jail::run_container(plan.container);
    if (job == "exec") return jail::exec_in(plan.exec);
    return job == "guard" ? jail::guard(plan) : jail::confine(plan.confine);
  } catch (const std::exception& error) {
    dprintf(STDERR_FILENO, "%s\n", error.what());
    return 125;
  }
}
