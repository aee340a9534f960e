// Owned descriptors, and blocking input and output. Everything is opened close-on-exec.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace cloche {

namespace fs = std::filesystem;

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;
inline constexpr size_t kChunk = 64 * kKiB;  // How much is read or written in one go.

class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd() { close(); }

  [[nodiscard]] int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  void close();

 private:
  int fd_ = -1;
};

struct Pipe {
  Fd read, write;
};
struct SocketPair {
  Fd ours, theirs;
};

Pipe make_pipe();
SocketPair make_socket_pair();
Fd open_file(const fs::path& path, int flags, mode_t mode = 0666);
// An empty file in memory.
Fd memory_file(const char* name);
// An executable file in memory that nobody can change.
Fd sealed_file(const char* name, std::string_view content);
// The path by which a process reopens its own descriptor.
std::string path_of(int fd);
// Opens the same file again for reading, with an offset of its own.
inline Fd reopen(int fd) { return open_file(path_of(fd), O_RDONLY); }
struct stat status_of(int fd);
// The space that a file takes on disk. Holes do not count.
inline uint64_t bytes_used_by(int fd) { return status_of(fd).st_blocks * 512; }
void set_nonblocking(int fd);

// Up to `limit` bytes: "" at the end of the input, and nothing if the read would block.
std::optional<std::string> read_some(int fd, size_t limit = kChunk);
std::string read_at(int fd, uint64_t offset, size_t limit);
// Reads to the end of the input, up to `limit` bytes. Blocks even if `fd` is non-blocking.
std::string read_all(int fd, size_t limit = SIZE_MAX);
void write_all(int fd, std::string_view bytes, std::string_view what);

std::string read_file(const fs::path& path, size_t limit = SIZE_MAX);
// "" if the file is absent or forbidden. Throws if the process is out of descriptors.
std::string read_file_if_any(const fs::path& path);
void write_file(const fs::path& path, std::string_view bytes);

// Makes a file, or the names in a folder, outlast a power cut.
void sync_path(const fs::path& path);

// Visits each run of 4 KiB blocks that are not all zero, however the file is laid out on disk.
void for_each_extent(int fd, const std::function<void(uint64_t, std::string_view)>& visit);
// Copies into an empty file, leaving holes for zeros.
void copy_sparse(int from, int to, std::string_view what);

}  // namespace cloche
