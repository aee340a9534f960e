#include "store/entry.h"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>

#include "base/codec.h"
#include "base/hash.h"

namespace cloche::store {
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

std::string read_manifest(const Fd& folder) {
  const Fd file = open_if_present(folder.get(), kManifest);
  return file ? read_all(file.get(), kMiB) : "";
}

// The file is the manifest's digest, and then the manifest.
std::optional<Manifest> parse_manifest(const std::string& bytes) {
  constexpr size_t kDigestSize = 64;
  if (bytes.size() < kDigestSize || !bytes.starts_with(digest_of(bytes.substr(kDigestSize)))) {
    return std::nullopt;
  }
  return decode<Manifest>(bytes.substr(kDigestSize));
}

// Reading gigabytes on every run would be too slow, so an unchanged size and time are trusted.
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

uint64_t size_of(const Files& files) {
  uint64_t bytes = 0;
  for (const auto& [name, file] : files) bytes += bytes_used_by(file.get());
  return bytes;
}

std::optional<Entry> Entry::open(const fs::path& folder) {
  const auto state = std::make_shared<State>();
  state->path = folder;
  state->folder = open_if_present(AT_FDCWD, folder.c_str(), O_DIRECTORY);
  if (!state->folder) return std::nullopt;
  flock(state->folder.get(), LOCK_SH);
  state->manifest = read_manifest(state->folder);
  const auto manifest = parse_manifest(state->manifest);
  if (!manifest) return std::nullopt;
  std::string digests;
  for (const Record& record : manifest->records) {
    Fd file = open_if_present(state->folder.get(), record.name.c_str());
    if (!file || !is_intact(file, record)) return std::nullopt;
    state->files.emplace(record.name, std::move(file));
    digests += record.digest;
  }
  state->id = digest_of(digests);
  futimens(state->folder.get(), nullptr);  // The folder's time is that of its last use.
  Entry entry;
  entry.state_ = state;
  return entry;
}

std::optional<Entry> Entry::Weak::lock() const {
  Entry entry;
  entry.state_ = state_.lock();
  return entry.state_ ? std::optional(entry) : std::nullopt;
}

std::string Entry::seal(const std::string& label, const Files& files, const Entry* donor) {
  Manifest manifest{.label = label};
  const Manifest given =
      parse_manifest(donor != nullptr ? donor->state_->manifest : "").value_or(Manifest());
  const auto digest_for = [&](const std::string& name, int file) {
    const auto record = std::ranges::find(given.records, name, &Record::name);
    std::error_code unknown;
    const bool is_shared = record != given.records.end() &&
                           fs::equivalent(path_of(file), path_of(donor->file(name)), unknown);
    return is_shared ? record->digest : digest_of_file(file);
  };
  for (const auto& [name, file] : files) {
    // A file that is shared with another entry may be another user's.
    if ((status_of(file.get()).st_mode & ALLPERMS) != kReadOnly)
      check(fchmod(file.get(), kReadOnly), "protect a file in the cache");
    check(fsync(file.get()), "write to the cache");
    const struct stat status = status_of(file.get());
    manifest.records.push_back({name, digest_for(name, file.get()), status.st_size,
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
  const auto manifest = handle ? parse_manifest(read_manifest(handle)) : std::nullopt;
  return manifest ? manifest->label : "";
}

bool Entry::matches_checksums() const {
  std::string digests;
  for (const auto& [name, file] : files()) digests += digest_of_file(file.get());
  return digest_of(digests) == id();
}

bool Entry::is_current() const {
  struct stat now{};
  return stat(state_->path.c_str(), &now) == 0 &&
         now.st_ino == status_of(state_->folder.get()).st_ino;
}

}  // namespace cloche::store
