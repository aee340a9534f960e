#include "guest/session/watcher.h"

#include <sys/inotify.h>

#include <cstring>

#include "guest/survey.h"

namespace cloche::guest {
namespace {

constexpr size_t kMostNames = 20'000;  // Many are of files that will be gone by the end.
constexpr size_t kLeastShare = 1000;
constexpr auto kRestTime = 50ms;  // In which the kernel merges a file's many writes.
constexpr auto kSlice = 20ms;
// A write through a mapping shows only as the file's closing.
constexpr uint32_t kSureChanges = IN_CREATE | IN_MODIFY | IN_MOVED_TO | IN_ATTRIB;
constexpr uint32_t kWatched = kSureChanges | IN_CLOSE_WRITE | IN_ONLYDIR | IN_DONT_FOLLOW;

}  // namespace

Watcher::Log::Log(Watcher& watcher) : watcher_(watcher) {
  watcher_.catch_up(kLongestWalk);
  clock_gettime(CLOCK_REALTIME_COARSE, &began_);
  watcher_.logs_.push_back(this);
}

void Watcher::Log::report(wire::Report& report) {
  watcher_.catch_up(kLongestWalk);
  report.more_files = is_full_ || !watcher_.unexplored_.empty();
  ChangeList changes(report);
  for (const auto& [name, is_sure] : names_) {
    struct stat file{};
    if (lstat(path_in_home(name).c_str(), &file) < 0 || S_ISDIR(file.st_mode)) continue;
    const bool is_recent = std::pair(file.st_ctim.tv_sec, file.st_ctim.tv_nsec) >=
                           std::pair(began_.tv_sec, began_.tv_nsec);
    if ((is_sure || is_recent) && !changes.add(name, file.st_size)) {
      report.more_files = true;
      return;
    }
  }
}

Watcher::Watcher() : events_(check(inotify_init1(IN_NONBLOCK | IN_CLOEXEC), "watch the home")) {
  unexplored_.emplace_back("", false);
  catch_up(kLongestWalk);
}

void Watcher::advance(Poller& poller) {
  if (Clock::now() < quiet_until_) return poller.wake_at(quiet_until_);
  const auto work = [this] {
    catch_up(kSlice);
    quiet_until_ = Clock::now() + kRestTime;
  };
  if (unexplored_.empty()) return poller.watch(events_.get(), POLLIN, work);
  work();
  poller.wake_at(quiet_until_);
}

void Watcher::catch_up(Duration at_most) {
  read_events();
  if (unexplored_.empty()) return;
  const auto deadline = Clock::now() + at_most;
  while (!unexplored_.empty() && Clock::now() < deadline) {
    const auto [folder, is_new] = std::move(unexplored_.front());
    unexplored_.pop_front();
    explore(folder, is_new);
  }
}

// It stops at a read that was not full, so code that never stops writing cannot keep it here.
void Watcher::read_events() {
  for (int reads = 0; reads < 16; ++reads) {
    const std::string bytes = read_some(events_.get()).value_or("");
    inotify_event event{};
    for (size_t at = 0; at < bytes.size(); at += sizeof(event) + event.len) {
      std::memcpy(&event, &bytes[at], sizeof(event));
      if ((event.mask & IN_Q_OVERFLOW) != 0) unexplored_.assign(1, {"", false});
      if ((event.mask & IN_IGNORED) != 0) folders_.erase(event.wd);
      const auto folder = folders_.find(event.wd);
      if (event.len == 0 || folder == folders_.end()) continue;
      const std::string name = folder->second + &bytes[at + sizeof(event)];
      if ((event.mask & IN_ISDIR) == 0) {
        note(name, (event.mask & kSureChanges) != 0);
      } else if ((event.mask & (IN_CREATE | IN_MOVED_TO)) != 0) {
        unexplored_.emplace_back(name + '/', true);
      }
    }
    if (bytes.size() < kChunk / 2) return;
  }
}

// A folder that has moved keeps its watch, and gets its new name here.
void Watcher::explore(const std::string& folder, bool is_new) {
  const std::string path = path_in_home(folder.substr(0, folder.size() - 1));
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
      unexplored_.emplace_back(name + '/', is_new);
    } else {
      note(name, is_new);
    }
  }
}

void Watcher::note(const std::string& name, bool is_sure) {
  for (Log* log : logs_) {
    const size_t share = std::max(kMostNames / logs_.size(), kLeastShare);
    log->is_full_ = log->is_full_ || log->names_.size() >= share;
    if (log->names_.size() < share) log->names_[name] |= is_sure;
  }
}

}  // namespace cloche::guest
