#include "guest/files/change_scanner.h"

#include <dirent.h>

#include <algorithm>
#include <memory>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "guest/exec/login.h"
#include "guest/files/scratch.h"

namespace cloche::guest {

std::string from_cwd(const std::string& path) {
  const std::string folder = fs::path(login().cwd) / "";
  return path.starts_with(folder) ? path.substr(folder.size()) : path;
}

std::vector<std::string> watched_folders() {
  std::vector<std::string> folders = {cat(wire::kHome, '/')};
  for (const auto folder : wire::kWorkFolders) {
    if (login().has_root || std::ranges::count(empty_work_folders(), folder) > 0)
      folders.push_back(cat(folder, '/'));
  }
  const std::string cwd = fs::path(login().cwd) / "";
  const auto holds_cwd = [&](const std::string& folder) { return cwd.starts_with(folder); };
  if (!login().can_write_cwd || cwd == "/" || std::ranges::any_of(folders, holds_cwd))
    return folders;
  std::erase_if(folders, [&](const std::string& folder) { return folder.starts_with(cwd); });
  folders.push_back(cwd);
  return folders;
}

void fit_changed_files(wire::Report& report) {
  constexpr size_t kMostFiles = 1000;
  constexpr size_t kMostNameBytes = 128 * kKiB;
  auto& files = report.changed_files;
  for (wire::ChangedFile& file : files) file.path = from_cwd(file.path);
  std::ranges::sort(files, {}, [](const wire::ChangedFile& file) {
    return std::pair(std::ranges::count(file.path, '/'), std::string_view(file.path));
  });
  size_t count = 0;
  for (size_t bytes = 0; count < std::min(files.size(), kMostFiles); ++count) {
    bytes += files[count].path.size();
    if (bytes > kMostNameBytes) break;
  }
  report.more_files = report.more_files || count < files.size();
  files.resize(count);
  std::ranges::sort(files, {}, &wire::ChangedFile::path);
}

ChangeScanner::FileState::FileState(const struct stat& file)
    : is_folder(S_ISDIR(file.st_mode)),
      inode(file.st_ino),
      size(file.st_size),
      modified(file.st_mtim.tv_sec, file.st_mtim.tv_nsec),
      changed(file.st_ctim.tv_sec, file.st_ctim.tv_nsec) {}

// Calls `visit` with each name beneath `folder`, until it returns false. PATH_MAX bounds the depth.
template <class Visit>  // NOLINTNEXTLINE(*-no-recursion)
bool ChangeScanner::walk(const std::string& folder, const Visit& visit) const {
  const auto close = [](DIR* stream) { closedir(stream); };
  const std::unique_ptr<DIR, decltype(close)> stream(opendir(folder.c_str()));
  if (!stream) return errno == ENOENT;
  while (const dirent* entry = readdir(stream.get())) {
    const std::string_view base = entry->d_name;
    const std::string name = cat(folder, base);
    struct stat file{};
    if (base == "." || base == ".." || std::ranges::count(ignored_, name) > 0 ||
        fstatat(dirfd(stream.get()), entry->d_name, &file, AT_SYMLINK_NOFOLLOW) < 0) {
      continue;
    }
    if (!visit(name, FileState(file))) return false;
    if (S_ISDIR(file.st_mode) && !walk(name + '/', visit)) return false;
  }
  return true;
}

ChangeScanner::ChangeScanner(std::vector<std::string> ignored) : ignored_(std::move(ignored)) {
  for (const auto& folder : watched_folders()) {
    if (struct stat status{}; stat(folder.c_str(), &status) == 0) before_.emplace(folder, status);
    walk(folder, [&](const std::string& name, const FileState& state) {
      before_.emplace(name, state);
      return true;
    });
  }
}

void ChangeScanner::refresh(bool may_differ) {
  can_trust_folder_times_ = !may_differ || is_all_unchanged();
  if (!can_trust_folder_times_) *this = ChangeScanner(ignored_);
}

bool ChangeScanner::is_unchanged(const std::pair<const std::string, FileState>& entry) {
  struct stat file{};
  return lstat(entry.first.c_str(), &file) == 0 && FileState(file) == entry.second;
}

// Most programs write nothing, and this finds that out without reading a folder.
bool ChangeScanner::is_all_unchanged() const { return std::ranges::all_of(before_, is_unchanged); }

bool ChangeScanner::has_changed_beneath(const std::string& path) const {
  return !before_.contains(path) || std::ranges::any_of(before_, [&](const auto& entry) {
    return entry.first.starts_with(path) && !is_unchanged(entry);
  });
}

void ChangeScanner::report_changes(wire::Report& report) const {
  if (can_trust_folder_times_ && is_all_unchanged()) return;
  const auto deadline = Clock::now() + kLongestWalk;
  const auto visit = [&](const std::string& name, const FileState& state) {
    const auto old = before_.find(name);
    if (!state.is_folder && (old == before_.end() || old->second != state))
      report.changed_files.push_back({name, state.size});
    return report.changed_files.size() < kMostChangedNames && Clock::now() < deadline;
  };
  for (const auto& folder : watched_folders()) {
    if (!walk(folder, visit)) report.more_files = true;
  }
  fit_changed_files(report);
}

}  // namespace cloche::guest
