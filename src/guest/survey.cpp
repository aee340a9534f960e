#include "guest/survey.h"

#include <dirent.h>

#include <algorithm>
#include <memory>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"

namespace cloche::guest {
namespace {

constexpr size_t kMostFiles = 1000;
constexpr size_t kMostNameBytes = 128 * kKiB;
constexpr auto kLongestWalk = 2s;

}  // namespace

// Calls `visit` with each name beneath `folder` and, but for folders, its stamp. False if it
// refused. PATH_MAX bounds the depth.
template <class Visit>
bool Survey::walk(const std::string& folder, const Visit& visit) {  // NOLINT(misc-no-recursion)
  const auto close = [](DIR* stream) { closedir(stream); };
  const std::unique_ptr<DIR, decltype(close)> stream(
      opendir(cat(wire::kHome, '/', folder).c_str()));
  if (!stream) return false;
  while (const dirent* entry = readdir(stream.get())) {
    const std::string_view base = entry->d_name;
    if (base == "." || base == "..") continue;
    const std::string name = cat(folder, base);
    struct stat file{};
    if (entry->d_type == DT_DIR) {
      if (!visit(name, nullptr) || !walk(name + '/', visit)) return false;
    } else if (fstatat(dirfd(stream.get()), entry->d_name, &file, AT_SYMLINK_NOFOLLOW) == 0) {
      const Stamp stamp{file.st_ino,
                        static_cast<uint64_t>(file.st_size),
                        {file.st_mtim.tv_sec, file.st_mtim.tv_nsec},
                        {file.st_ctim.tv_sec, file.st_ctim.tv_nsec}};
      if (!visit(name, &stamp)) return false;
    }
  }
  return true;
}

Survey::Survey() {
  walk("", [&](const std::string& name, const Stamp* stamp) {
    if (stamp != nullptr) before_.emplace(name, *stamp);
    return true;
  });
}

void Survey::report_changes(const std::vector<std::string>& ignored, wire::Report& report) const {
  const auto deadline = Clock::now() + kLongestWalk;
  size_t name_bytes = 0;
  report.more_files = !walk("", [&](const std::string& name, const Stamp* stamp) {
    const auto old = before_.find(name);
    const bool changed = stamp != nullptr && (old == before_.end() || old->second != *stamp);
    if (changed && std::ranges::find(ignored, name) == ignored.end()) {
      name_bytes += name.size();
      if (report.changed_files.size() == kMostFiles || name_bytes > kMostNameBytes) return false;
      report.changed_files.push_back({name, stamp->size});
    }
    return Clock::now() < deadline;
  });
  std::ranges::sort(report.changed_files, {}, &wire::ChangedFile::path);
}

}  // namespace cloche::guest
