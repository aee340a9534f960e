// Preloaded into QEMU before 8.2, which opens a memory file for writing even to map it privately.
// A snapshot is never writable, so this asks for read access alone, which is all that the mapping
// needs. It grants nothing: the file's mode and the jail are what protect the snapshot.
#include <linux/fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

// The real function is variadic. On x86-64 and aarch64 the third argument arrives either way.
extern "C" int open64(const char* path, int flags, unsigned mode) {
  const char* snapshot = std::getenv("CLOCHE_READ_ONLY");
  if (snapshot != nullptr && std::strcmp(path, snapshot) == 0) flags &= ~O_ACCMODE;
  return static_cast<int>(syscall(SYS_openat, AT_FDCWD, path, flags, mode));
}

// What a call without a mode becomes in a fortified build, such as Debian's.
extern "C" int checked_open(const char* path, int flags) asm("__open64_2");
int checked_open(const char* path, int flags) { return open64(path, flags, 0); }
