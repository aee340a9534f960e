#include "session/saved/catalog.h"

#include <unistd.h>

#include "base/hash.h"

namespace cloche {
namespace {

constexpr Duration kRefreshInterval = 1min;
constexpr Duration kPollInterval = 50ms;
// A server that has just been told to stop needs a moment to say so.
constexpr Duration kWaitForHolder = 2s;
constexpr Duration kWaitForStop = 45s;  // Clients give up on a silence of a minute.
constexpr time_t kAbandonedSeconds = 60;

// The sessions' folders in `folder`, which is the root or an owner's.
std::vector<fs::path> folders_beneath(const fs::path& folder, const fs::path& root) {
  std::vector<fs::path> owners = {folder};
  std::error_code absent;
  if (folder == root) owners.assign(fs::directory_iterator(root, absent), {});
  std::vector<fs::path> folders;
  for (const fs::path& owner : owners) {
    for (const fs::path& path : fs::directory_iterator(owner, absent)) folders.push_back(path);
  }
  return folders;
}

SavedCatalog::Listing read_listing(const fs::path& record) {
  SavedCatalog::Listing listing;
  try {
    SavedRecord saved = parse_saved_record(read_file(record));
    saved.record.history = History({}, saved.record.history.count());
    listing.saved = std::move(saved);
  } catch (const std::exception& failure) {
    listing.damage = as_error(failure).what();
  }
  return listing;
}

}  // namespace

Error damage_error(std::string_view id, std::string_view problem) {
  return {Fault::SessionEnded,
          cat("the saved session cannot be opened: ", problem,
              "; restore its folder from a backup, ", "or remove it with `cloche kill ", id, '`')};
}

SavedCatalog::SavedCatalog(const fs::path& data_folder, CheckpointStore& store, OnExpiry on_expiry,
                           Progress progress)
    : root_(fs::absolute(data_folder) / "sessions/v1"),
      store_(store),
      on_expiry_(std::move(on_expiry)),
      progress_(std::move(progress)) {}

fs::path SavedCatalog::folder_of(std::string_view owner) const {
  return root_ / digest_of(owner).substr(0, 16);
}

fs::path SavedCatalog::find(std::string_view owner, std::string_view id) const {
  if (id.empty() || !is_made_of(id, "")) return {};
  std::error_code unreadable;
  const fs::path path = folder_of(owner) / id;
  return fs::exists(path, unreadable) ? path : fs::path();
}

std::unique_ptr<SavedFolder> SavedCatalog::create(std::string_view owner,
                                                  std::string_view id) const {
  const fs::path path = folder_of(owner) / id;
  fs::path so_far;
  for (const auto& part : path) {
    so_far /= part;
    if (mkdir(so_far.c_str(), 0700) < 0 && errno != EEXIST)
      fail_system(errno, cat("make ", quote(so_far.native())));
  }
  if (status_of(open_file(root_, O_PATH).get()).st_uid != geteuid())
    fail(Fault::HostFailure, "another user owns ", quote(root_.native()));
  check(chmod(root_.c_str(), 0700), "protect ", quote(root_.native()));
  auto folder = SavedFolder::try_to_lock(path);
  if (!folder) fail(Fault::HostFailure, "cannot lock ", quote(path.native()));
  return folder;
}

Task<std::unique_ptr<SavedFolder>> SavedCatalog::claim(fs::path path) {
  const auto began = Clock::now();
  std::unique_ptr<SavedFolder> folder;
  while (!(folder = SavedFolder::try_to_lock(path))) {
    if (!fs::exists(path)) co_return nullptr;
    const bool is_stopping = SavedFolder::is_stopping(path);
    if (Clock::now() > began + (is_stopping ? kWaitForStop : kWaitForHolder)) {
      throw Error(Fault::Busy,
                  is_stopping ? "another server is still saving the session; try again"
                              : "another server has the session; use that one, or close its client",
                  1);
    }
    co_await sleep_for(kPollInterval);
  }
  folder->set_stopping(false);
  if (fs::exists(SavedFolder::record_in(path))) co_return folder;
  co_await off_thread([&] { folder->remove(); });
  co_return nullptr;
}

Task<> SavedCatalog::until_others_have_stopped(fs::path folder) {
  const auto deadline = Clock::now() + kWaitForStop;
  std::vector<fs::path> stopping;
  co_await off_thread([&] {
    std::ranges::copy_if(folders_beneath(folder, root_), std::back_inserter(stopping),
                         SavedFolder::is_stopping);
  });
  for (const fs::path& path : stopping) {
    while (SavedFolder::is_stopping(path) && !SavedFolder::try_to_lock(path) &&
           Clock::now() < deadline)
      co_await sleep_for(kPollInterval);
  }
}

void SavedCatalog::scan_one(const fs::path& path, Scan& found,
                            std::vector<SavedRecord>& expired) const {
  const fs::path record = SavedFolder::record_in(path);
  struct stat status{};
  if (stat(record.c_str(), &status) < 0) {
    // A live session has a locked folder before its first save.
    if (errno != ENOENT || stat(path.c_str(), &status) < 0 ||
        status.st_mtime + kAbandonedSeconds > std::time(nullptr))
      return;
    const auto abandoned = SavedFolder::try_to_lock(path);
    if (abandoned && !fs::exists(record)) abandoned->remove();
    return;
  }
  const std::pair<ino_t, int64_t> version(
      status.st_ino, (status.st_mtim.tv_sec * std::nano::den) + status.st_mtim.tv_nsec);
  const auto known = listings_.find(path);
  std::optional<Listing>& fresh = found[path];
  if (known == listings_.end() || known->second.version != version || !known->second.saved)
    fresh.emplace(read_listing(record)).version = version;
  const auto& saved = fresh ? fresh->saved : known->second.saved;
  if (!saved || !saved->has_expired()) return;
  if (const auto folder = SavedFolder::try_to_lock(path)) {
    folder->remove();
    expired.push_back(*saved);
  }
  found.erase(path);
}

SavedCatalog::Scan SavedCatalog::scan(const fs::path& only,
                                      std::vector<SavedRecord>& expired) const {
  Scan found;
  for (const fs::path& path : only.empty() ? folders_beneath(root_, root_) : std::vector{only}) {
    try {
      scan_one(path, found, expired);
    } catch (const std::exception& failure) {
      found[path] = Listing{.damage = as_error(failure).what()};
    }
  }
  return found;
}

Task<> SavedCatalog::refresh(fs::path only) {
  const Mutex::Lock lock(refreshing_);
  co_await lock.acquire();
  Scan found;
  std::vector<SavedRecord> expired;
  co_await off_thread([&] { found = scan(only, expired); });
  std::erase_if(listings_, [&](const auto& entry) {
    return (only.empty() || entry.first == only) && !found.contains(entry.first);
  });
  for (auto& [path, listing] : found) {
    if (!listing) continue;
    if (const auto& saved = listing->saved) {
      for (const auto& [name, bytes] : saved->parts)
        listing->charges.push_back(store_.charge(saved->owner, name, bytes));
    }
    listings_[path] = std::move(*listing);
  }
  std::ranges::for_each(expired, on_expiry_);
}

Task<> SavedCatalog::maintain() {
  while (true) {
    try {
      std::error_code unreadable;
      if (!listings_.empty() || fs::exists(root_, unreadable)) co_await refresh();
    } catch (const std::exception& failure) {
      progress_(cat("cannot read the saved sessions: ", as_error(failure).what()));
    }
    co_await sleep_for(kRefreshInterval);
  }
}

Task<std::string> SavedCatalog::build_digest() {
  if (build_digest_.empty()) {
    std::string digest;
    co_await off_thread(
        [&] { digest = checksum_of_file(open_file("/proc/self/exe", O_RDONLY).get()); });
    build_digest_ = digest;
  }
  co_return build_digest_;
}

}  // namespace cloche
