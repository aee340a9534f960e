#include "wire/archive.h"

#include <unistd.h>

#include <algorithm>
#include <climits>

#include "base/codec.h"
#include "wire/mux.h"

namespace cloche::wire {

bool is_plain_relative(std::string_view name) {
  return name.size() < PATH_MAX && name.find('\0') == std::string_view::npos &&
         std::ranges::none_of(
             split(name, '/'),
             [](std::string_view part) { return part.empty() || part == "." || part == ".."; });
}

void ArchiveWriter::add_tree(uint32_t item, const fs::path& path, const std::string& name) {
  if (!add(item, path, name, true)) return;
  for (fs::recursive_directory_iterator walk(path); walk != end(walk) && !is_over_capacity();
       ++walk) {
    const fs::path& child = walk->path();
    if (!add(item, child, name / child.lexically_relative(path), false))
      walk.disable_recursion_pending();
  }
}

// True if it added a directory.
bool ArchiveWriter::add(uint32_t item, const fs::path& path, const std::string& name, bool follow) {
  if (filter_ && !filter_(path)) return false;
  struct stat status{};
  const std::string label = quote(path.native());
  check(fstatat(AT_FDCWD, path.c_str(), &status, follow ? 0 : AT_SYMLINK_NOFOLLOW), "read ", label);
  Entry entry{.item = item, .name = name, .modified = status.st_mtime};
  if (S_ISDIR(status.st_mode)) {
    entry.kind = EntryKind::Directory;
  } else if (S_ISLNK(status.st_mode)) {
    entry.kind = EntryKind::Link;
    entry.link_target = fs::read_symlink(path);
  } else if (S_ISREG(status.st_mode)) {
    check(access(path.c_str(), R_OK), "read ", label);
    entry.executable = (status.st_mode & S_IXUSR) != 0;
    entry.size = status.st_size;
  } else {
    return false;
  }
  content_size_ += entry.size;
  pending_.push_back({.entry = std::move(entry), .path = path});
  return S_ISDIR(status.st_mode);
}

void ArchiveWriter::add_entry(Entry entry, std::string_view content) {
  entry.size = content.size();
  content_size_ += entry.size;
  pending_.push_back({.entry = std::move(entry), .content = content});
}

std::string ArchiveWriter::read_content() {
  if (current_.path.empty()) {
    return std::string(current_.content.substr(current_.entry.size - left_, kChunk));
  }
  std::string bytes = read_all(file_.get(), std::min<uint64_t>(left_, kChunk));
  if (bytes.empty()) {
    fail(Fault::HostFailure, quote(current_.path.native()), " shrank while it was read; try again");
  }
  return bytes;
}

std::string ArchiveWriter::next() {
  std::string bytes;
  while (bytes.size() < kChunk && (left_ > 0 || !pending_.empty())) {
    if (left_ > 0) {
      const std::string more = read_content();
      left_ -= more.size();
      bytes += more;
      continue;
    }
    current_ = std::move(pending_.front());
    pending_.pop_front();
    left_ = current_.entry.size;
    if (left_ > 0 && !current_.path.empty()) file_ = open_file(current_.path, O_RDONLY);
    bytes += encode(encode(current_.entry));
  }
  return bytes;
}

void ArchiveReader::feed(std::string_view bytes) {
  while (!bytes.empty()) {
    if (left_ > 0) {
      const auto part = bytes.substr(0, left_);
      visitor_.content(part);
      bytes.remove_prefix(part.size());
      left_ -= part.size();
    } else if (const auto entry = take_header(bytes)) {
      if (!is_plain_relative(entry->name)) violation(cat("the file name ", quote(entry->name)));
      if (entry->kind != EntryKind::File && entry->size > 0) violation("a malformed archive");
      visitor_.begin(*entry);
      left_ = entry->size;
    }
    if (complete()) visitor_.end();
  }
}

std::optional<Entry> ArchiveReader::take_header(std::string_view& bytes) {
  const auto fill_to = [&](size_t size) {
    const auto part = bytes.substr(0, size - std::min(size, header_.size()));
    header_ += part;
    bytes.remove_prefix(part.size());
    return header_.size() >= size;
  };
  if (!fill_to(sizeof(uint32_t))) return std::nullopt;
  const auto size = decode<uint32_t>(std::string_view(header_).substr(0, sizeof(uint32_t)));
  if (size > 3 * PATH_MAX) violation("a malformed archive");
  if (!fill_to(sizeof(uint32_t) + size)) return std::nullopt;
  return decode<Entry>(std::exchange(header_, {}).substr(sizeof(uint32_t)));
}

}  // namespace cloche::wire
