#include "guest/files/system_tar.h"

#include <tar.h>
#include <unistd.h>

#include <map>
#include <numeric>

#include "base/error.h"
#include "base/fd.h"

namespace cloche::guest {
namespace {

constexpr size_t kBlock = 512;
constexpr size_t kLongestShortName = 100;
constexpr char kLongName = 'L', kLongLink = 'K';

// GNU's binary form, which has room for any size or id: a high bit, then the number, big-endian.
void put_number(std::string& header, size_t offset, size_t width, uint64_t value) {
  for (size_t at = offset + width - 1; at > offset; --at, value >>= 8U)
    header[at] = static_cast<char>(value);
  header[offset] = '\x80';
}

class TarWriter {
 public:
  void add(const fs::path& path, const struct stat& status) {
    const std::string name = path.relative_path();
    if (S_ISDIR(status.st_mode)) put_header(name, DIRTYPE, status);
    if (S_ISLNK(status.st_mode)) put_header(name, SYMTYPE, status, 0, fs::read_symlink(path));
    if (!S_ISREG(status.st_mode)) return;
    if (status.st_nlink > 1) {
      const auto [first, is_first] = linked_.try_emplace({status.st_dev, status.st_ino}, name);
      if (!is_first) return put_header(name, LNKTYPE, status, 0, first->second);
    }
    const Fd file = open_file(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    const uint64_t size = status_of(file.get()).st_size;
    put_header(name, REGTYPE, status, size);
    for (uint64_t left = size; left > 0;) {
      const std::string bytes = read_all(file.get(), std::min(left, kChunk));
      if (bytes.empty()) {
        throw Error(Fault::FileError,
                    cat(quote(path.native()), " shrank while it was read; stop what writes to it"),
                    0, EAGAIN);
      }
      left -= bytes.size();
      put(bytes);
    }
    pad(size);
  }

  void finish() {
    buffer_.append(2 * kBlock, '\0');
    write_all(STDOUT_FILENO, buffer_, "the archive");
  }

 private:
  void put_header(const std::string& name, char type, const struct stat& status, uint64_t size = 0,
                  const std::string& link = "") {
    for (const auto& [kind, text] : {std::pair(kLongLink, link), std::pair(kLongName, name)}) {
      if (text.size() <= kLongestShortName) continue;
      put_block("././@LongLink", kind, {}, text.size() + 1, "");
      put(text + '\0');
      pad(text.size() + 1);
    }
    put_block(name, type, status, size, link);
  }

  void put_block(std::string_view name, char type, const struct stat& status, uint64_t size,
                 std::string_view link) {
    std::string header(kBlock, '\0');
    name.copy(header.data(), kLongestShortName);
    put_number(header, 100, 8, status.st_mode & ALLPERMS);
    put_number(header, 108, 8, status.st_uid);
    put_number(header, 116, 8, status.st_gid);
    put_number(header, 124, 12, size);
    put_number(header, 136, 12, std::max<time_t>(status.st_mtime, 0));
    header.replace(148, 8, 8, ' ');
    header[156] = type;
    link.copy(&header[157], kLongestShortName);
    header.replace(257, 7, "ustar  ");
    const auto add_byte = [](unsigned sum, unsigned char byte) { return sum + byte; };
    (void)snprintf(&header[148], 7, "%06o",
                   std::accumulate(header.begin(), header.end(), 0U, add_byte));
    put(header);
  }

  void pad(uint64_t size) { buffer_.append((kBlock - (size % kBlock)) % kBlock, '\0'); }

  void put(std::string_view bytes) {
    buffer_ += bytes;
    if (buffer_.size() < kChunk) return;
    write_all(STDOUT_FILENO, buffer_, "the archive");
    buffer_.clear();
  }

  std::string buffer_;
  std::map<std::pair<dev_t, ino_t>, std::string> linked_;  // The first name of each such file.
};

}  // namespace

void write_system_as_tar() {
  TarWriter archive;
  fs::recursive_directory_iterator walk("/");
  for (const fs::path& path : walk) {
    if (path == "/dev" || path == "/proc" || path == "/run" || path == "/sys")
      walk.disable_recursion_pending();
    if (struct stat status{}; lstat(path.c_str(), &status) == 0) archive.add(path, status);
  }
  archive.finish();
}

}  // namespace cloche::guest
