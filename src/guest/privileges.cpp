#include "guest/privileges.h"

#include <grp.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "base/error.h"
#include "guest/boot.h"
#include "guest/habitat.h"
#include "wire/messages.h"

namespace cloche::guest {
namespace {

// With none that are inheritable, none are ambient either.
void keep_capabilities(uint32_t mask) {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, 2> sets = {{{.effective = mask, .permitted = mask}}};
  check(syscall(SYS_capset, &header, sets.data()), "give up capabilities");
}

}  // namespace

void confine_container() {
  for (int capability = 0; prctl(PR_CAPBSET_DROP, capability) == 0;) ++capability;
  keep_capabilities((1U << CAP_DAC_OVERRIDE) | (1U << CAP_FOWNER));
  std::string code = read_file(wire::kSystemCallFilter);
  unlink(wire::kSystemCallFilter);
  const sock_fprog filter{static_cast<uint16_t>(code.size() / sizeof(sock_filter)),
                          reinterpret_cast<sock_filter*>(code.data())};
  check(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), "apply seccomp");
}

void become_user() {
  if (is_vm()) {
    const rlimit unlimited{RLIM_INFINITY, RLIM_INFINITY};
    check(setrlimit(RLIMIT_NPROC, &unlimited), "lift a limit");  // The cage counts processes.
    const sched_param usual{};
    check(sched_setscheduler(0, SCHED_OTHER, &usual), "reset the scheduling");
  }
  check(setsid(), "start a session");
  if (habitat() == Habitat::Container) {
    write_file("/proc/self/oom_score_adj", "1000");  // So that the agent is the last to be killed.
    keep_capabilities(0);
  } else {
    check(setgroups(1, &kUser), "drop groups");
    check(setresgid(kUser, kUser, kUser), "change group");
    check(setresuid(kUser, kUser, kUser), "change user");
  }
  check(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "give up privileges");
  fs::current_path(wire::kHome);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
}

void allow_many_descriptors() {
  rlimit limit{16'384, 16'384};
  if (!is_vm()) {
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
  }
  check(setrlimit(RLIMIT_NOFILE, &limit), "allow more descriptors");
}

}  // namespace cloche::guest
