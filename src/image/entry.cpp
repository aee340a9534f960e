#include "image/entry.h"

#include <sys/file.h>
#include <unistd.h>

#include "base/codec.h"
#include "base/hash.h"

namespace cloche::image {
namespace {

constexpr const char* kManifest = "manifest";
// Readable by vmm_user, who gets descriptors; the folders above keep everyone else out.
constexpr mode_t kReadOnly = 0444;

struct Record {
  std::string name, digest;
  int64_t size = 0, modified_seconds = 0, modified_nanoseconds = 0;
};

struct Manifest {
  std::string label;
  std::vector<Record> records;
};

// A missing or unreadable file is damage. A failure such as EMFILE must not cost a rebuild.
Fd open_if_present(int folder, const char* name, int flags = 0) {
  Fd file(openat(folder, name, O_RDONLY | O_CLOEXEC | flags));
  if (!file && errno != ENOENT && errno != ENOTDIR && errno != EACCES) {
    fail_system(errno, "read the cache");
  }
  return file;
}

// The file is the manifest's digest, and then the manifest.
std::optional<Manifest> read_manifest(const Fd& folder) {
  constexpr size_t kDigestSize = 64;
  const Fd file = open_if_present(folder.get(), kManifest);
  const std::string bytes = file ? read_all(file.get(), kMiB) : "";
  if (bytes.size() < kDigestSize || !bytes.starts_with(digest_of(bytes.substr(kDigestSize)))) {
    return std::nullopt;
  }
  return decode<Manifest>(bytes.substr(kDigestSize));
}

// Reading gigabytes on every run would be too slow, so an unchanged size and time are believed.
bool is_intact(const Fd& file, const Record& record) {
  const struct stat status = status_of(file.get());
  if (status.st_size != record.size) return false;
  if ((status.st_mode & ALLPERMS) != kReadOnly && fchmod(file.get(), kReadOnly) < 0) return false;
  const timespec recorded{record.modified_seconds, record.modified_nanoseconds};
  if (status.st_mtim.tv_sec == recorded.tv_sec && status.st_mtim.tv_nsec == recorded.tv_nsec) {
    return true;
  }
  if (digest_of_file(file.get()) != record.digest) return false;
  futimens(file.get(), std::array{recorded, recorded}.data());  // It was only copied.
  return true;
}

}  // namespace

std::optional<Entry> Entry::open(const fs::path& folder) {
  Entry entry;
  entry.path_ = folder;
  entry.folder_ = open_if_present(AT_FDCWD, folder.c_str(), O_DIRECTORY);
  if (!entry.folder_) return std::nullopt;
  flock(entry.folder_.get(), LOCK_SH);
  const auto manifest = read_manifest(entry.folder_);
  if (!manifest) return std::nullopt;
  std::string digests;
  for (const Record& record : manifest->records) {
    Fd file = open_if_present(entry.folder_.get(), record.name.c_str());
    if (!file || !is_intact(file, record)) return std::nullopt;
    entry.files_.emplace(record.name, std::move(file));
    digests += record.digest;
  }
  entry.id_ = digest_of(digests);
  futimens(entry.folder_.get(), nullptr);  // The folder's time is that of its last use.
  return entry;
}

std::string Entry::seal(const std::string& label, const Files& files) {
  Manifest manifest{.label = label};
  for (const auto& [name, file] : files) {
    // One that is shared with another entry may be another user's.
    if ((status_of(file.get()).st_mode & ALLPERMS) != kReadOnly)
      check(fchmod(file.get(), kReadOnly), "protect a file in the cache");
    check(fsync(file.get()), "write to the cache");
    const struct stat status = status_of(file.get());
    manifest.records.push_back({name, digest_of_file(file.get()), status.st_size,
                                status.st_mtim.tv_sec, status.st_mtim.tv_nsec});
  }
  const std::string bytes = encode(manifest);
  return digest_of(bytes) + bytes;
}

void Entry::write(const fs::path& folder, const std::string& manifest, const Files& files) {
  for (const auto& [name, file] : files) {
    const fs::path path = folder / name;
    // The link fails on a file system that has no O_TMPFILE.
    if (linkat(AT_FDCWD, path_of(file.get()).c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) <
        0) {
      copy_sparse(file.get(), open_file(path, O_WRONLY | O_CREAT).get(), "to the cache");
      sync_path(path);
    }
  }
  write_file(folder / kManifest, manifest);
  sync_path(folder / kManifest);
  sync_path(folder);
}

std::string Entry::label_of(const fs::path& folder) {
  const Fd handle = open_if_present(AT_FDCWD, folder.c_str(), O_DIRECTORY);
  const auto manifest = handle ? read_manifest(handle) : std::nullopt;
  return manifest ? manifest->label : "";
}

bool Entry::is_current() const {
  struct stat now{};
  return stat(path_.c_str(), &now) == 0 && now.st_ino == status_of(folder_.get()).st_ino;
}

}  // namespace cloche::image
