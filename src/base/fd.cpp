#include "base/fd.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/error.h"

namespace cloche {

void Fd::close() {
  if (fd_ >= 0) ::close(std::exchange(fd_, -1));
}

Pipe make_pipe() {
  std::array<int, 2> ends{};
  check(pipe2(ends.data(), O_CLOEXEC), "make a pipe");
  return {Fd(ends[0]), Fd(ends[1])};
}

SocketPair make_socket_pair() {
  std::array<int, 2> ends{};
  check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "make a socket pair");
  return {Fd(ends[0]), Fd(ends[1])};
}

Fd open_file(const fs::path& path, int flags, mode_t mode) {
  const int fd = open(path.c_str(), flags | O_CLOEXEC, mode);
  if (const int error = errno; fd < 0) fail_system(error, cat("open ", quote(path.native())));
  return Fd(fd);
}

Fd memory_file(const char* name) {
  return Fd(check(memfd_create(name, MFD_CLOEXEC), "make a file in memory"));
}

Fd sealed_file(const char* name, std::string_view content) {
  constexpr unsigned kFlags = MFD_CLOEXEC | MFD_ALLOW_SEALING;
  constexpr unsigned kExecutable = 0x10;  // MFD_EXEC, which kernels before 6.3 refuse.
  Fd file(memfd_create(name, kFlags | kExecutable));
  if (!file) file = Fd(check(memfd_create(name, kFlags), "make a file in memory"));
  write_all(file.get(), content, name);
  check(fcntl(file.get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL),
        "seal ", name);
  return open_file(path_of(file.get()), O_RDONLY);
}

std::string path_of(int fd) { return cat("/proc/self/fd/", fd); }

struct stat status_of(int fd) {
  struct stat status{};
  check(fstat(fd, &status), "examine a file");
  return status;
}

void set_nonblocking(int fd) {
  check(fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK), "configure a descriptor");
}

std::optional<std::string> read_some(int fd, size_t limit) {
  std::array<char, kChunk> buffer;  // NOLINT(*-member-init): clearing it is slow under emulation.
  const ssize_t size = TEMP_FAILURE_RETRY(read(fd, buffer.data(), std::min(limit, kChunk)));
  if (size < 0 && errno == EAGAIN) return std::nullopt;
  if (size < 0 && errno == ECONNRESET) return "";
  return std::string(buffer.data(), check(size, "read"));
}

std::string read_at(int fd, uint64_t offset, size_t limit) {
  std::string bytes(limit, '\0');
  bytes.resize(check(pread(fd, bytes.data(), limit, static_cast<off_t>(offset)), "read a file"));
  return bytes;
}

std::string read_all(int fd, size_t limit) {
  std::string bytes;
  while (bytes.size() < limit) {
    const auto more = read_some(fd, limit - bytes.size());
    if (more && more->empty()) break;
    if (more) bytes += *more;
    if (pollfd input{.fd = fd, .events = POLLIN}; !more) poll(&input, 1, -1);
  }
  return bytes;
}

void write_all(int fd, std::string_view bytes, std::string_view what) {
  while (!bytes.empty()) {
    const ssize_t size = TEMP_FAILURE_RETRY(write(fd, bytes.data(), bytes.size()));
    bytes.remove_prefix(check(size, "write ", what));
  }
}

std::string read_file(const fs::path& path, size_t limit) {
  return read_all(open_file(path, O_RDONLY).get(), limit);
}

std::string read_file_if_any(const fs::path& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file && (errno == EMFILE || errno == ENFILE)) fail_system(errno, "open a file");
  return file ? read_all(file.get()) : "";
}

void write_file(const fs::path& path, std::string_view bytes) {
  write_all(open_file(path, O_WRONLY | O_CREAT | O_TRUNC).get(), bytes, quote(path.native()));
}

void sync_path(const fs::path& path) {
  check(fsync(open_file(path, O_RDONLY).get()), "write ", quote(path.native()));
}

void for_each_extent(int fd, const std::function<void(uint64_t, std::string_view)>& visit) {
  constexpr size_t kBlock = 4 * kKiB;
  const off_t size = status_of(fd).st_size;
  const bool shows_holes = lseek(fd, 0, SEEK_HOLE) >= 0;  // gVisor does not.
  for (off_t offset = 0; offset < size;) {
    if (shows_holes) offset = lseek(fd, offset, SEEK_DATA);
    if (offset < 0 && errno == ENXIO) return;
    check(offset, "read a file");
    const off_t hole = shows_holes ? check(lseek(fd, offset, SEEK_HOLE), "read a file") : size;
    offset -= offset % static_cast<off_t>(kBlock);
    const size_t blocks = (std::min<size_t>(hole - offset, kMiB) + kBlock - 1) / kBlock;
    const std::string buffer = read_at(fd, offset, blocks * kBlock);
    const std::string_view bytes = buffer;
    const auto is_zero = [&](size_t at) {
      static constexpr std::array<char, kBlock> kZeros{};
      return std::string_view(kZeros.data(), kBlock).starts_with(bytes.substr(at, kBlock));
    };
    for (size_t end = 0; end < bytes.size(); end += kBlock) {
      const size_t start = end;
      while (end < bytes.size() && !is_zero(end)) end += kBlock;
      if (end > start) visit(offset + start, bytes.substr(start, end - start));
    }
    offset += static_cast<off_t>(blocks * kBlock);
  }
}

void copy_sparse(int from, int to, std::string_view what) {
  check(ftruncate(to, status_of(from).st_size), "write ", what);
  for_each_extent(from, [&](uint64_t offset, std::string_view bytes) {
    check(lseek(to, static_cast<off_t>(offset), SEEK_SET), "write ", what);
    write_all(to, bytes, what);
  });
}

}  // namespace cloche
