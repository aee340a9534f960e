#include "guest/survey.h"

#include <dirent.h>

#include <algorithm>
#include <memory>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"

namespace cloche::guest {

std::string path_in_home(const std::string& name) { return cat(wire::kHome, '/', name); }

bool ChangeList::add(const std::string& name, uint64_t size) {
  constexpr size_t kMostFiles = 1000;
  constexpr size_t kMostNameBytes = 128 * kKiB;
  name_bytes_ += name.size();
  if (report_.changed_files.size() == kMostFiles || name_bytes_ > kMostNameBytes) return false;
  report_.changed_files.push_back({name, size});
  return true;
}

Survey::Stamp::Stamp(const struct stat& file)
    : is_folder(S_ISDIR(file.st_mode)),
      inode(file.st_ino),
      size(file.st_size),
      modified(file.st_mtim.tv_sec, file.st_mtim.tv_nsec),
      changed(file.st_ctim.tv_sec, file.st_ctim.tv_nsec) {}

// Calls `visit` with each name beneath `folder`, until it returns false. PATH_MAX bounds the depth.
template <class Visit>
bool Survey::walk(const std::string& folder, const Visit& visit) const {  // NOLINT(*-no-recursion)
  const auto close = [](DIR* stream) { closedir(stream); };
  const std::unique_ptr<DIR, decltype(close)> stream(opendir(path_in_home(folder).c_str()));
  if (!stream) return false;
  while (const dirent* entry = readdir(stream.get())) {
    const std::string_view base = entry->d_name;
    const std::string name = cat(folder, base);
    struct stat file{};
    if (base == "." || base == ".." || std::ranges::count(ignored_, name) > 0 ||
        fstatat(dirfd(stream.get()), entry->d_name, &file, AT_SYMLINK_NOFOLLOW) < 0) {
      continue;
    }
    if (!visit(name, Stamp(file))) return false;
    if (S_ISDIR(file.st_mode) && !walk(name + '/', visit)) return false;
  }
  return true;
}

Survey::Survey(std::vector<std::string> ignored) : ignored_(std::move(ignored)) {
  before_.emplace("", status_of(open_file(wire::kHome, O_PATH).get()));
  walk("", [&](const std::string& name, const Stamp& stamp) {
    before_.emplace(name, stamp);
    return true;
  });
}

void Survey::refresh(bool may_differ) {
  is_aged_ = !may_differ || is_untouched();
  if (!is_aged_) *this = Survey(ignored_);
}

bool Survey::is_as_noted(const std::pair<const std::string, Stamp>& entry) {
  struct stat file{};
  return lstat(path_in_home(entry.first).c_str(), &file) == 0 && Stamp(file) == entry.second;
}

// Most programs write nothing, and this finds that out without reading a folder.
bool Survey::is_untouched() const { return std::ranges::all_of(before_, is_as_noted); }

bool Survey::has_changed_beneath(const std::string& name) const {
  return !before_.contains(name) || std::ranges::any_of(before_, [&](const auto& entry) {
    return entry.first.starts_with(name) && !is_as_noted(entry);
  });
}

void Survey::report_changes(wire::Report& report) const {
  if (is_aged_ && is_untouched()) return;
  const auto deadline = Clock::now() + kLongestWalk;
  ChangeList changes(report);
  report.more_files = !walk("", [&](const std::string& name, const Stamp& stamp) {
    const auto old = before_.find(name);
    const bool has_changed = !stamp.is_folder && (old == before_.end() || old->second != stamp);
    if (has_changed && !changes.add(name, stamp.size)) return false;
    return Clock::now() < deadline;
  });
  std::ranges::sort(report.changed_files, {}, &wire::ChangedFile::path);
}

}  // namespace cloche::guest
