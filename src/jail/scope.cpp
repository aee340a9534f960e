#include "jail/scope.h"

#include <poll.h>
#include <unistd.h>

#include <random>
#include <thread>

#include "base/clock.h"
#include "base/process.h"
#include "base/text.h"
#include "jail/own_cgroups.h"

namespace cloche::jail {
namespace {

constexpr Duration kAnswerTime = 5s;

// A desktop starts terminals and editors as services that are named app-*.
bool is_in_service(const fs::path& cgroup) {
  for (fs::path unit = cgroup; unit.has_relative_path(); unit = unit.parent_path()) {
    if (unit.extension() == ".scope") return false;
    if (unit.extension() == ".service") return !unit.filename().native().starts_with("app-");
  }
  return false;
}

// Limits on the user's slice and above apply to the new scope too, so they do not count.
bool has_own_limits(const fs::path& cgroup) {
  for (fs::path unit = cgroup;
       unit.has_relative_path() && !unit.filename().native().starts_with("user");
       unit = unit.parent_path()) {
    for (const char* name : {"memory.max", "cpu.max"}) {
      const std::string limit = read_file_if_any(unit / name);
      if (!limit.empty() && !limit.starts_with("max")) return true;
    }
  }
  return false;
}

bool ask_systemd(const fs::path& busctl, const std::string& scope) {
  Command call{.argv = {busctl, "--user", "call", "org.freedesktop.systemd1",
                        "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"},
               .env = own_environment()};
  const std::string arguments =
      cat("StartTransientUnit ssa(sv)a(sa(sv)) ", scope, " fail 3 PIDs au 1 ", getpid(),
          " Delegate b true CollectMode s inactive-or-failed 0");
  for (const auto word : split(arguments, ' ')) call.argv.emplace_back(word);
  Child child(call);
  pollfd ended{.fd = child.pidfd(), .events = POLLIN, .revents = 0};
  return poll(&ended, 1, kAnswerTime / 1ms) == 1 && child.wait() == 0;
}

}  // namespace

bool enter_delegated_scope() {
  const char* runtime_folder = std::getenv("XDG_RUNTIME_DIR");
  if (geteuid() == 0 || runtime_folder == nullptr ||
      access(cat(runtime_folder, "/systemd").c_str(), F_OK) < 0)
    return false;
  const fs::path own = own_cgroup("");
  const auto busctl = find_program("busctl");
  if (!busctl || own.empty() || is_in_service(own) || has_own_limits(own)) return false;

  const std::string scope = cat("cloche-", getpid(), '-', std::random_device()(), ".scope");
  if (!ask_systemd(*busctl, scope)) return false;
  // The answer only says that a job is queued.
  const auto deadline = Clock::now() + kAnswerTime;
  while (own_cgroup("").filename() != scope) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(1ms);
  }
  return true;
}

}  // namespace cloche::jail
