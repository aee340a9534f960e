// Preloaded into a QEMU that maps a snapshot's memory privately. It grants nothing: the file's mode
// and the jail are what protect the snapshot.
//
// QEMU opens that file for writing, and punches a hole in it to discard memory that the guest has
// freed. A snapshot is never writable. Since 8.2 QEMU can open it read-only, but then discards
// nothing. So this library asks for read access alone, and discards only this process's pages.
#include <linux/fcntl.h>
#include <linux/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <utility>

namespace {

int snapshot_fd = -1;
thread_local bool is_discarding = false;

}  // namespace

// The real function is variadic. On x86-64 and aarch64 the third argument arrives either way.
extern "C" int open64(const char* path, int flags, unsigned mode) {
  const char* snapshot = std::getenv("CLOCHE_READ_ONLY");
  const bool is_snapshot = snapshot != nullptr && std::strcmp(path, snapshot) == 0;
  if (is_snapshot) flags &= ~O_ACCMODE;
  const auto fd = static_cast<int>(syscall(SYS_openat, AT_FDCWD, path, flags, mode));
  if (is_snapshot) snapshot_fd = fd;
  return fd;
}

// What a call without a mode becomes in a fortified build, such as Debian's.
extern "C" int checked_open(const char* path, int flags) asm("__open64_2");
int checked_open(const char* path, int flags) { return open64(path, flags, 0); }

// To discard a range, QEMU calls this, and then madvise.
extern "C" int fallocate64(int fd, int mode, off64_t offset, off64_t size) {
  is_discarding = fd == snapshot_fd;
  return is_discarding ? 0 : static_cast<int>(syscall(SYS_fallocate, fd, mode, offset, size));
}

// MADV_DONTNEED would bring the snapshot's old content back, and every checkpoint would hold it.
extern "C" int madvise(void* address, size_t size, int advice) {
  if (!std::exchange(is_discarding, false) || advice != MADV_DONTNEED)
    return static_cast<int>(syscall(SYS_madvise, address, size, advice));
  constexpr int kFlags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  return syscall(SYS_mmap, address, size, PROT_READ | PROT_WRITE, kFlags, -1, 0L) == -1 ? -1 : 0;
}
