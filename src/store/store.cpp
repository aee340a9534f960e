#include "store/store.h"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <random>

#include "base/error.h"
#include "base/hash.h"

namespace cloche::store {
namespace {

constexpr std::array kKinds = {"build", "image", "layer", "pins", "snapshot", "tree"};
constexpr Duration kRecheckTime = 5s;
constexpr const char* kTreeSize = "tree-size";

std::string name_for(std::string_view inputs) { return digest_of(inputs).substr(0, 32); }

std::string unique_name() { return cat(getpid(), '-', std::random_device()()); }

// The descriptor that holds the lock; none if someone else is using the folder.
Fd claim(const fs::path& folder) {
  Fd handle(open(folder.c_str(), O_RDONLY | O_CLOEXEC));
  if (handle && flock(handle.get(), LOCK_EX | LOCK_NB) < 0) handle.close();
  return handle;
}

uint64_t bytes_on_disk(const fs::path& folder) {
  uint64_t bytes = numeric_field(read_file_if_any(folder / kTreeSize), "");
  std::error_code vanished;
  for (const auto& file : fs::directory_iterator(folder, vanished)) {
    struct stat status{};
    if (lstat(file.path().c_str(), &status) == 0) bytes += status.st_blocks * 512;
  }
  return bytes;
}

}  // namespace

Workspace::Workspace(const fs::path& parent) {
  // A sweep may take the folder in the moment before it is locked.
  for (int attempt = 0; attempt < 10; ++attempt) {
    path_ = parent / unique_name();
    check(mkdir(path_.c_str(), 0700), "make a folder in the cache");
    lock_ = claim(path_);
    if (lock_ && fs::exists(path_)) return;
    const int error = errno;
    rmdir(path_.c_str());
    if (error == EMFILE || error == ENFILE) fail_system(error, "lock a folder in the cache");
  }
  fail(Fault::HostFailure, "cannot lock a folder in the cache; keep the cache on a local disk");
}

Workspace::~Workspace() {
  std::error_code left_to_a_sweep;
  fs::remove_all(path_, left_to_a_sweep);
}

Store::Store(const fs::path& folder, uint64_t capacity, Progress progress, std::string_view role)
    : root_(fs::absolute(folder) / "v1"), capacity_(capacity), progress_(std::move(progress)) {
  const auto unusable = [&](const std::string& cause) {
    fail(Fault::HostFailure, "cannot use the ", lowercase(role), " folder ", quote(folder.native()),
         ": ", cause, "; set CLOCHE_", role, "_DIR to a folder of your own with free space");
  };
  const auto make = [&](const fs::path& path) {
    if (mkdir(path.c_str(), 0700) < 0 && errno != EEXIST) unusable(describe_errno(errno));
  };
  fs::path so_far;
  for (const auto& part : root_) make(so_far /= part);
  struct stat status{};
  if (stat(root_.c_str(), &status) < 0) unusable(describe_errno(errno));
  if (status.st_uid != geteuid()) unusable("another user owns it");
  if ((status.st_mode & 077U) != 0 && chmod(root_.c_str(), 0700) < 0)
    unusable(describe_errno(errno));
  for (const char* kind : kKinds) make(root_ / kind);
  for (const char* name : {"facts", "tmp"}) make(root_ / name);
  // Even a run that finds all it needs keeps its scratch disk here. Kept images are only read.
  if (role == "CACHE" && access((root_ / "tmp").c_str(), W_OK) < 0) unusable(describe_errno(errno));
  sweep();
}

std::string Key::name() const { return cat(kind, '/', name_for(inputs)); }

fs::path Store::folder_of(const Key& key) const { return root_ / key.name(); }

// To open and check an entry takes dozens of system calls. So while sandboxes are using it, that is
// done only every few seconds.
std::optional<Entry> Store::find(const Key& key) const {
  const std::string name = key.kind + key.inputs;
  std::erase_if(opened_, [](const auto& each) { return each.second.until < Clock::now(); });
  const auto opened = opened_.find(name);
  auto entry = opened != opened_.end() ? opened->second.entry.lock() : std::nullopt;
  if (entry && entry->is_current()) return entry;
  entry = Entry::open(folder_of(key));
  if (entry)
    opened_.insert_or_assign(name, Opened{Entry::Weak(*entry), Clock::now() + kRecheckTime});
  return entry;
}

Task<Fd> Store::lock(const Key& key) {
  Fd file = open_file(root_ / "lock", O_RDWR | O_CREAT, 0600);
  const struct flock byte{.l_type = F_WRLCK,
                          .l_whence = SEEK_SET,
                          .l_start = std::stoll(name_for(key.inputs).substr(0, 15), nullptr, 16),
                          .l_len = 1};
  for (bool told = false; fcntl(file.get(), F_OFD_SETLK, &byte) < 0; told = true) {
    if (errno != EAGAIN && errno != EACCES) fail_system(errno, "lock the cache");
    if (!told) progress_(cat("waiting for another run to make the ", key.kind, ": ", key.label));
    co_await sleep_for(50ms);
  }
  co_return file;
}

Task<Entry> Store::obtain(Key key, Build build, std::function<bool(const Entry&)> is_acceptable) {
  const auto suits = [&](const Entry& entry) { return !is_acceptable || is_acceptable(entry); };
  if (auto entry = find(key); entry && suits(*entry)) co_return std::move(*entry);
  const Fd exclusive = co_await lock(key);
  auto old = find(key);
  if (old && suits(*old)) co_return std::move(*old);
  const fs::path folder = folder_of(key);
  if (!old && fs::exists(folder)) {
    progress_(cat("the cached ", key.kind, " is damaged, so it will be made again"));
    remove(folder);
  }

  // Nothing has a name until all the slow work is done, so a crash leaves nothing behind.
  Files files = co_await build();
  co_return co_await publish(key, std::move(files));
}

Task<Entry> Store::obtain_tree(Key key, std::function<Task<uint64_t>(fs::path)> fill) {
  if (auto entry = find(key)) co_return std::move(*entry);
  const Fd exclusive = co_await lock(key);
  if (auto entry = find(key)) co_return std::move(*entry);
  const Workspace work = workspace();
  const fs::path tree = work.path() / "tree";
  const uint64_t size = co_await fill(tree);
  Files files;
  write_all((files[kTreeSize] = unnamed_file()).get(), cat(size), "to the cache");
  co_await off_thread([&] { check(syncfs(exclusive.get()), "write to the cache"); });
  co_return co_await publish(key, std::move(files), tree);
}

Task<Entry> Store::publish(const Key& key, Files files, fs::path tree, const Entry* donor) {
  const fs::path folder = folder_of(key);
  std::string manifest;
  co_await off_thread([&] {
    for (auto& [name, file] : files) copy_to_cache_disk(file);
    manifest = Entry::seal(key.label, files, donor);
  });
  const Workspace staging = workspace();
  const fs::path draft = staging.path() / "entry";
  check(mkdir(draft.c_str(), 0700), "make a folder in the cache");
  const Fd in_use = open_file(draft, O_RDONLY);
  flock(in_use.get(), LOCK_SH);
  if (!tree.empty()) fs::rename(tree, draft / "tree");
  co_await off_thread([&] { Entry::write(draft, manifest, files); });
  if (renameat2(AT_FDCWD, draft.c_str(), AT_FDCWD, folder.c_str(), RENAME_EXCHANGE) < 0) {
    remove(folder);
    check(rename(draft.c_str(), folder.c_str()), "add to the cache");
  }
  // Sync first: the replaced entry is deleted later, together with the workspace.
  co_await off_thread([&] { sync_path(folder.parent_path()); });
  auto entry = find(key);
  if (!entry) fail(Fault::HostFailure, "the cache was removed while in use; try again");
  // Kept images have no cap, and stay even if they are damaged. A large entry takes long to remove.
  if (key.kind == "build") co_await off_thread([this] { evict(capacity_for_builds(), "build"); });
  if (capacity_ != UINT64_MAX) co_await off_thread([this] { evict(capacity_); });
  co_return std::move(*entry);
}

Task<Entry> Store::put(Key key, Files files, Entry donor) {
  const Fd building = co_await lock(key);
  co_return co_await publish(key, std::move(files), fs::path(), &donor);
}

Task<Entry> Store::put(Key key, Files files) {
  const Build give = [&]() -> Task<Files> { co_return std::move(files); };
  co_return co_await obtain(std::move(key), give, [](const Entry&) { return false; });
}

bool Store::erase(const Key& key) {
  const bool exists = fs::exists(folder_of(key));
  remove(folder_of(key));
  return exists;
}

// Replaces a file from elsewhere, such as memory, by a copy on the cache's disk.
void Store::copy_to_cache_disk(Fd& file) const {
  Fd copy = unnamed_file();
  if (status_of(copy.get()).st_dev == status_of(file.get()).st_dev) return;
  copy_sparse(file.get(), copy.get(), "to the cache");
  file = std::move(copy);
}

void Store::discard(const Entry& entry) {
  if (entry.is_current()) remove(entry.path());
}

// A rename needs no free space, and leaves no half-removed entry.
void Store::remove(const fs::path& folder) {
  const fs::path trash = root_ / "tmp" / unique_name();
  if (rename(folder.c_str(), trash.c_str()) < 0 && errno != ENOENT) {
    fail_system(errno, "remove from the cache");
  }
  std::error_code left_to_a_sweep;
  fs::remove_all(trash, left_to_a_sweep);
}

Fd Store::unnamed_file() const {
  Fd file(open((root_ / "tmp").c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
  if (file) return file;
  if (errno != EOPNOTSUPP) fail_system(errno, cat("make a file in ", quote(root_.native())));
  const Workspace briefly = workspace();
  return open_file(briefly.path() / "file", O_RDWR | O_CREAT, 0600);
}

uint64_t Store::free_bytes() const {
  std::error_code unknown;  // On failure, `available` is the largest number.
  return fs::space(root_ / "tmp", unknown).available;
}

uint64_t Store::spare_bytes() const {
  const uint64_t free = free_bytes();
  return free - std::min(free, promised_ ? promised_() : 0);
}

std::string Store::recall(std::string_view question) const {
  return read_file_if_any(root_ / "facts" / name_for(question));
}

void Store::remember(std::string_view question, std::string_view answer) const {
  const Workspace staging = workspace();
  write_file(staging.path() / "fact", answer);
  fs::rename(staging.path() / "fact", root_ / "facts" / name_for(question));
}

void Store::defer(std::string_view topic, Duration time) const {
  remember(topic, cat(std::time(nullptr) + (time / 1s)));
}

bool Store::is_deferred(std::string_view topic) const {
  return std::time(nullptr) < parse_number<time_t>(recall(topic)).value_or(0);
}

std::vector<Listing> Store::list() const {
  std::vector<Listing> entries;
  for (const char* kind : kKinds) {
    for (const fs::path& folder : fs::directory_iterator(root_ / kind)) {
      struct stat status{};
      if (stat(folder.c_str(), &status) < 0) continue;
      entries.push_back({kind, folder.filename(), Entry::label_of(folder), bytes_on_disk(folder),
                         status.st_mtim});
    }
  }
  std::ranges::sort(entries, std::greater(), [](const Listing& entry) {
    return std::pair(entry.last_used.tv_sec, entry.last_used.tv_nsec);
  });
  return entries;
}

std::vector<Listing> Store::evict(uint64_t bytes, std::string_view kind) {
  auto entries = list();
  if (!kind.empty())
    std::erase_if(entries, [&](const Listing& entry) { return entry.kind != kind; });
  uint64_t total = 0;
  for (const Listing& entry : entries) total += entry.bytes;
  std::ranges::reverse(entries);
  std::vector<Listing> removed;
  for (const Listing& entry : entries) {
    if (total <= bytes && !entry.label.empty()) continue;
    const fs::path folder = root_ / entry.kind / entry.name;
    if (const Fd unused = claim(folder)) {
      remove(folder);
      total -= entry.bytes;
      removed.push_back(entry);
    }
  }
  return removed;
}

bool Store::evict_for(uint64_t bytes) {
  auto entries = list();
  std::ranges::reverse(entries);
  std::map<fs::path, Fd> unused;
  uint64_t found = 0;
  for (const Listing& entry : entries) {
    if (found >= bytes || entry.last_used.tv_sec + 60 > std::time(nullptr)) break;
    const fs::path folder = root_ / entry.kind / entry.name;
    Fd lock = entry.kind == "image" ? Fd() : claim(folder);
    if (!lock) continue;
    unused[folder] = std::move(lock);
    found += entry.bytes;
  }
  if (found < bytes) return false;
  for (const auto& [folder, lock] : unused) remove(folder);
  return true;
}

void Store::forget_facts() const {
  for (const auto& fact : fs::directory_iterator(root_ / "facts")) fs::remove(fact);
}

std::vector<fs::path> Store::sweep() {
  std::vector<fs::path> stuck;
  for (const fs::path& folder : fs::directory_iterator(root_ / "tmp")) {
    std::error_code error;
    if (const Fd abandoned = claim(folder)) fs::remove_all(folder, error);
    if (error) stuck.push_back(folder);
  }
  return stuck;
}

}  // namespace cloche::store
