#include "server/downloads.h"

#include "engine/json.h"
#include "engine/streams.h"

namespace cloche::server {

std::string download_name(std::string path) {
  if (path.starts_with(cat(wire::kHome, '/'))) path.erase(0, wire::kHome.size() + 1);
  return path;
}

void DownloadCollector::begin(const wire::Entry& entry) {
  path_.clear();
  if (entry.kind != wire::EntryKind::File) return;
  path_ = download_name(wire::Pattern(request_.download.at(entry.item)).base() / entry.name);
  const uint64_t cost = entry.size + path_.size() + 64;
  if (cost > capacity_ - size_) {
    throw TooMuch(cat("downloads stopped at ", quote(path_), ": they would pass ", limit_,
                      "; download less"));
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

void DownloadRelay::begin(const wire::Entry& entry) {
  events_.push("download", {{"item", entry.item},
                            {"name", bytes_to_json(entry.name)},
                            {"folder", entry.kind == wire::EntryKind::Directory},
                            {"size", entry.size},
                            {"executable", entry.executable},
                            {"modified", entry.modified}});
}

void DownloadRelay::content(std::string_view bytes) {
  events_.push("download_data", {{"data", bytes_to_json(bytes)}});
}

}  // namespace cloche::server
