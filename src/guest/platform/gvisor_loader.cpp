// The first program in a gVisor sandbox, which copies the agent in from a descriptor and runs it.
//
// A snapshot could not hold a program that is mapped from one of the host's descriptors. The C
// library cannot start in such a program either, as it has no path, so the loader skips libc's
// start-up.
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "wire/payload.h"

extern "C" [[noreturn]] void load_agent() {
  constexpr const char* kAgent = "/run/init";
  static constexpr std::array<const char*, 2> kArguments = {"init", nullptr};
  static constexpr std::array<const char*, 2> kVariables = {"cloche_platform=gvisor", nullptr};
  const long copy = syscall(SYS_openat, AT_FDCWD, kAgent, O_WRONLY | O_CREAT, 0700);
  off_t offset = 0;
  while (syscall(SYS_sendfile, copy, cloche::wire::kAgentFd, &offset, cloche::kMiB) > 0) continue;
  syscall(SYS_close, copy);
  syscall(SYS_execve, kAgent, kArguments.data(), kVariables.data());
  while (true) syscall(SYS_exit_group, 1);
}
