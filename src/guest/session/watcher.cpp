#include "guest/session/watcher.h"

#include <sys/inotify.h>

#include <cstring>

#include "guest/exec/login.h"
#include "guest/files/change_scanner.h"

namespace cloche::guest {
namespace {

constexpr size_t kLeastNamesPerLog = 1000;
constexpr auto kCoalesceDelay = 50ms;  // Lets the kernel merge a file's many write events.
constexpr auto kScanSlice = 20ms;
// A write through a mapping shows only as the file's closing.
constexpr uint32_t kDefiniteChanges = IN_CREATE | IN_MODIFY | IN_MOVED_TO | IN_ATTRIB;
constexpr uint32_t kWatched = kDefiniteChanges | IN_CLOSE_WRITE | IN_ONLYDIR | IN_DONT_FOLLOW;

}  // namespace

ChangeWatcher::Log::Log(ChangeWatcher& watcher) : watcher_(watcher) {
  watcher_.find_replaced_folders();
  watcher_.catch_up(kLongestWalk);
  clock_gettime(CLOCK_REALTIME_COARSE, &started_at_);
  watcher_.logs_.push_back(this);
}

void ChangeWatcher::Log::report(wire::Report& report) {
  watcher_.find_replaced_folders();
  watcher_.catch_up(kLongestWalk);
  report.more_files = is_full_ || !watcher_.unscanned_.empty();
  for (const auto& [name, is_definite] : names_) {
    struct stat file{};
    if (lstat(name.c_str(), &file) < 0 || S_ISDIR(file.st_mode)) continue;
    const bool is_recent = std::pair(file.st_ctim.tv_sec, file.st_ctim.tv_nsec) >=
                           std::pair(started_at_.tv_sec, started_at_.tv_nsec);
    if (is_definite || is_recent)
      report.changed_files.push_back({name, static_cast<uint64_t>(file.st_size)});
  }
  fit_changed_files(report);
}

ChangeWatcher::ChangeWatcher()
    : events_(check(inotify_init1(IN_NONBLOCK | IN_CLOEXEC), "watch the home")) {
  scan_everything();
  catch_up(kLongestWalk);
}

void ChangeWatcher::scan_everything() {
  unscanned_.clear();
  for (auto& folder : watched_folders()) unscanned_.emplace_back(std::move(folder), false);
}

// Only a folder that is no mount point can be replaced, as by `rm -r /app; git clone URL /app`.
void ChangeWatcher::find_replaced_folders() {
  if (!login().has_root && login().cwd == wire::kHome) return;
  for (auto& folder : watched_folders()) {
    const int watch = inotify_add_watch(events_.get(), folder.c_str(), kWatched);
    if (watch >= 0 && !folders_.contains(watch)) unscanned_.emplace_back(std::move(folder), true);
  }
}

void ChangeWatcher::advance(Poller& poller) {
  if (Clock::now() < next_scan_) return poller.wake_at(next_scan_);
  const auto work = [this] {
    catch_up(kScanSlice);
    next_scan_ = Clock::now() + kCoalesceDelay;
  };
  if (unscanned_.empty()) return poller.watch(events_.get(), POLLIN, work);
  work();
  poller.wake_at(next_scan_);
}

void ChangeWatcher::catch_up(Duration at_most) {
  read_events();
  if (unscanned_.empty()) return;
  const auto deadline = Clock::now() + at_most;
  while (!unscanned_.empty() && Clock::now() < deadline) {
    const auto [folder, is_new] = std::move(unscanned_.front());
    unscanned_.pop_front();
    scan(folder, is_new);
  }
}

// Stops at the first short read, so code that never stops writing cannot block the agent here.
void ChangeWatcher::read_events() {
  for (int reads = 0; reads < 16; ++reads) {
    const std::string bytes = read_some(events_.get()).value_or("");
    inotify_event event{};
    for (size_t at = 0; at < bytes.size(); at += sizeof(event) + event.len) {
      std::memcpy(&event, &bytes[at], sizeof(event));
      if ((event.mask & IN_Q_OVERFLOW) != 0) scan_everything();
      if ((event.mask & IN_IGNORED) != 0) folders_.erase(event.wd);
      const auto folder = folders_.find(event.wd);
      if (event.len == 0 || folder == folders_.end()) continue;
      const std::string name = folder->second + &bytes[at + sizeof(event)];
      if ((event.mask & IN_ISDIR) == 0) {
        record(name, (event.mask & kDefiniteChanges) != 0);
      } else if ((event.mask & (IN_CREATE | IN_MOVED_TO)) != 0) {
        unscanned_.emplace_back(name + '/', true);
      }
    }
    if (bytes.size() < kChunk / 2) return;
  }
}

// A folder that has moved keeps its watch, and gets its new name here.
void ChangeWatcher::scan(const std::string& folder, bool is_new) {
  const std::string path = folder.substr(0, folder.size() - 1);
  const int watch = inotify_add_watch(events_.get(), path.c_str(), kWatched);
  if (watch < 0) {
    for (Log* log : logs_)
      log->is_full_ = log->is_full_ || errno == ENOSPC || errno == ENAMETOOLONG;
    return;
  }
  folders_[watch] = folder;
  std::error_code gone;
  for (fs::directory_iterator entry(path, gone); entry != end(entry); entry.increment(gone)) {
    const std::string name = folder + entry->path().filename().native();
    if (!entry->is_symlink(gone) && entry->is_directory(gone)) {
      unscanned_.emplace_back(name + '/', is_new);
    } else {
      record(name, is_new);
    }
  }
}

void ChangeWatcher::record(const std::string& name, bool is_definite) {
  for (Log* log : logs_) {
    const size_t quota = std::max(kMostChangedNames / logs_.size(), kLeastNamesPerLog);
    log->is_full_ = log->is_full_ || log->names_.size() >= quota;
    if (log->names_.size() < quota) log->names_[name] |= is_definite;
  }
}

}  // namespace cloche::guest
