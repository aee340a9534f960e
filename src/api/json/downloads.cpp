#include "api/json/downloads.h"

#include "api/json/values.h"
#include "api/streams.h"
#include "wire/pattern.h"

namespace cloche {

std::string download_name(std::string path) {
  if (path.starts_with(cat(wire::kHome, '/'))) path.erase(0, wire::kHome.size() + 1);
  return path;
}

void DownloadCollector::begin(const wire::Entry& entry) {
  path_.clear();
  if (entry.kind != wire::EntryKind::File) return;
  const std::string& pattern = patterns_.at(entry.item);
  const std::string path = wire::Pattern(pattern).base() / entry.name;
  path_ = download_name(path);
  // In other folders, "x", "~/x" and "/home/user/x" may be three files, so each keeps its spelling.
  if (!has_usual_folders_ && pattern.starts_with('/')) path_ = path;
  if (!has_usual_folders_ && (pattern + '/').starts_with("~/")) path_.insert(0, "~/");
  const uint64_t cost = entry.size + path_.size() + 64;
  if (cost > capacity_ - size_) {
    throw DownloadLimitError(path_, cat("they would pass ", limit_, "; download less"));
  }
  size_ += cost;
}

void DownloadCollector::end() {
  if (path_.empty()) return;
  // Another file may really have the name that this one is spelt with.
  std::string key = name_to_utf8(path_);
  while (paths_.try_emplace(key, path_).first->second != path_) key += '~';
  files_[key] = bytes_to_json(std::exchange(content_, {}));
}

}  // namespace cloche
