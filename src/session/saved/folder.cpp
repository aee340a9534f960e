#include "session/saved/folder.h"

#include <sys/file.h>
#include <unistd.h>

#include <mutex>

#include "base/scope_exit.h"

namespace cloche {
namespace {

constexpr const char* kStopping = "stopping";

std::string resumed_name(const SavedRecord& saved) { return "resumed-" + saved.save_id; }

}  // namespace

std::unique_ptr<SavedFolder> SavedFolder::try_to_lock(const fs::path& path) {
  Fd lock(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock && errno == ENOENT) return nullptr;
  check(lock.get(), "open ", quote(path.native()));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) < 0) {
    if (errno == EWOULDBLOCK) return nullptr;
    fail_system(errno, cat("lock ", quote(path.native())));
  }
  return fs::exists(path) ? std::make_unique<SavedFolder>(path, std::move(lock)) : nullptr;
}

bool SavedFolder::is_stopping(const fs::path& path) { return fs::exists(path / kStopping); }

// Others only wait less patiently without the file.
void SavedFolder::set_stopping(bool is_stopping) const {
  const fs::path path = path_ / kStopping;
  is_stopping ? mknod(path.c_str(), S_IFREG | 0600, 0) : unlink(path.c_str());
}

bool SavedFolder::has_part(const std::string& name) const { return fs::exists(path_ / name); }

std::optional<store::Entry> SavedFolder::open_part(const std::string& name) const {
  return name.empty() ? std::nullopt : store::Entry::open(path_ / name);
}

// Opening the draft also compares any file that had to be copied with its checksum.
void SavedFolder::publish_part(const std::string& name,
                               const std::function<void(const fs::path&)>& fill) const {
  const fs::path draft = path_ / "draft";
  const ScopeExit leave([&] {
    std::error_code left_to_the_next_save;
    fs::remove_all(draft, left_to_the_next_save);
  });
  check(mkdir(draft.c_str(), 0700), "make ", quote(draft.native()));
  fill(draft);
  if (!store::Entry::open(draft))
    fail(Fault::HostFailure, "a file changed while it was copied to ", quote(path_.native()));
  fs::rename(draft, path_ / name);
}

void SavedFolder::add_part(const std::string& name, const store::Files& files) const {
  if (has_part(name)) return;
  publish_part(name, [&](const fs::path& draft) {
    store::Entry::write(draft, store::Entry::seal(name, files), files);
  });
}

// If the cache is on another disk, one session makes a copy, and the others link to that.
void SavedFolder::add_part(const std::string& name, const store::Entry& entry) const {
  if (has_part(name)) return;
  static std::mutex one_at_a_time;
  const std::scoped_lock lock(one_at_a_time);
  const bool can_link = std::ranges::all_of(entry.files(), [this](const auto& file) {
    const struct stat status = status_of(file.second.get());
    return status.st_dev == status_of(lock_.get()).st_dev && status.st_nlink > 0;
  });
  const store::Entry source = can_link ? entry : part_of_any_session(name).value_or(entry);
  publish_part(name, [&](const fs::path& draft) { source.copy_to(draft); });
}

std::optional<store::Entry> SavedFolder::part_of_any_session(const std::string& name) const {
  std::error_code vanished;
  for (const fs::path& owner :
       fs::directory_iterator(path_.parent_path().parent_path(), vanished)) {
    for (const fs::path& session : fs::directory_iterator(owner, vanished)) {
      if (auto found = store::Entry::open(session / name)) return found;
    }
  }
  return std::nullopt;
}

// The names of the parts, and of the folders above, must be on the disk before the record is.
void SavedFolder::commit(const SavedRecord& saved) const {
  const fs::path draft = path_ / "record.new";
  const Fd file = open_file(draft, O_WRONLY | O_CREAT | O_TRUNC, 0600);
  write_all(file.get(), to_text(saved), quote(draft.native()));
  check(fsync(file.get()), "write ", quote(draft.native()));
  const bool is_first = !fs::exists(record_in(path_));
  sync_path(path_);
  for (fs::path folder = path_; is_first && folder.has_relative_path();) {
    folder = folder.parent_path();
    if (const Fd above(open(folder.c_str(), O_RDONLY | O_CLOEXEC)); above) fsync(above.get());
  }
  fs::rename(draft, record_in(path_));
  sync_path(path_);
  prune(saved);
}

void SavedFolder::prune(const SavedRecord& saved) const {
  for (const fs::path& path : fs::directory_iterator(path_)) {
    const std::string name = path.filename();
    if (saved.parts.contains(name) || path == record_in(path_) || name == resumed_name(saved) ||
        name == kStopping)
      continue;
    std::error_code left_to_the_next_save;
    fs::remove_all(path, left_to_the_next_save);
  }
}

// Without its record, what is left is no session, however far the removal gets.
void SavedFolder::remove() const {
  if (fs::remove(record_in(path_))) sync_path(path_);
  fs::remove_all(path_);
}

void SavedFolder::mark_resumed(const SavedRecord& saved) const {
  open_file(path_ / resumed_name(saved), O_WRONLY | O_CREAT, 0600);
  sync_path(path_);
}

bool SavedFolder::was_resumed(const SavedRecord& saved) const {
  return fs::exists(path_ / resumed_name(saved));
}

}  // namespace cloche
