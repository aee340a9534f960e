#include "guest/files/saved_files.h"

#include <unistd.h>

#include <map>
#include <ranges>

#include "base/codec.h"
#include "guest/files/scratch.h"
#include "wire/messages.h"

namespace cloche::guest {
namespace {

std::set<std::string> names_in(const fs::path& folder) {
  std::set<std::string> names;
  for (const fs::path& entry : fs::directory_iterator(folder)) names.insert(entry.filename());
  return names;
}

class FilesWriter {
 public:
  explicit FilesWriter(const OverlayChanges* changes) : changes_(changes) {}

  // NOLINTNEXTLINE(misc-no-recursion): PATH_MAX bounds the depth.
  void add(const fs::path& path, bool is_all_changed) {
    struct stat status{};
    check(lstat(path.c_str(), &status), "read ", quote(path.native()));
    SavedNode node{path,          status.st_mode,        status.st_uid,
                   status.st_gid, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
    if (S_ISREG(status.st_mode)) return add_file(std::move(node), status);
    if (S_ISLNK(status.st_mode)) node.target = fs::read_symlink(path);
    if (S_ISLNK(status.st_mode) || S_ISFIFO(status.st_mode)) put(node);
    if (!S_ISDIR(status.st_mode)) return;

    if (path == "/") system_device_ = status.st_dev;
    if (changes_ != nullptr && (status.st_dev != system_device_ || path == "/run")) return;
    make_readable(node, S_IRUSR | S_IXUSR);
    std::ranges::copy(names_in(path), std::back_inserter(node.names));
    put(node);
    for (const std::string& name : node.names) {
      const fs::path child = path / name;
      if (is_all_changed || changes_->paths.contains(child))
        add(child, is_all_changed || changes_->moved_folders.contains(child));
    }
  }

  void finish() {
    put(SavedEnd());
    write_all(STDOUT_FILENO, buffer_, "the files");
  }

 private:
  static void make_readable(const SavedNode& node, mode_t needed) {
    if (geteuid() != 0 && (node.mode & needed) != needed) chmod(node.path.c_str(), needed);
  }

  void add_file(SavedNode node, const struct stat& status) {
    if (status.st_nlink > 1) {
      const auto [first, is_first] = linked_.try_emplace({status.st_dev, status.st_ino}, node.path);
      if (!is_first) node.target = first->second;
    }
    node.size = status.st_size;
    put(node);
    if (!node.target.empty() || node.size == 0) return;
    make_readable(node, S_IRUSR);
    for_each_extent(open_file(node.path, O_RDONLY).get(), [&](uint64_t offset, auto bytes) {
      put(SavedExtent{offset, std::string(bytes)});
    });
  }

  void put(const SavedPart& part) {
    buffer_ += encode(encode(part));
    if (buffer_.size() >= kChunk) write_all(STDOUT_FILENO, std::exchange(buffer_, {}), "the files");
  }

  const OverlayChanges* changes_;
  dev_t system_device_ = 0;
  std::string buffer_;
  std::map<std::pair<dev_t, ino_t>, std::string> linked_;  // The first path of each such file.
};

// Changing an owner clears the set-user-id bit, so the mode comes second.
void set_attributes(const SavedNode& node) {
  const char* path = node.path.c_str();
  const std::string action = cat("restore ", quote(node.path));
  if (geteuid() != 0 && node.uid != geteuid()) return;  // Such as /tmp itself.
  if (geteuid() == 0) check(lchown(path, node.uid, node.gid), action);
  if (!S_ISLNK(node.mode)) check(chmod(path, node.mode & ALLPERMS), action);
  const timespec time{node.modified_seconds, node.modified_nanoseconds};
  check(utimensat(AT_FDCWD, path, std::array{time, time}.data(), AT_SYMLINK_NOFOLLOW), action);
}

void restore_folder(const SavedNode& node) {
  const fs::path path = node.path;
  if (!fs::is_directory(fs::symlink_status(path))) {
    fs::remove(path);
    fs::create_directory(path);
  }
  if (access(path.c_str(), R_OK | W_OK | X_OK) < 0) chmod(path.c_str(), S_IRWXU);
  const std::set<std::string> wanted(node.names.begin(), node.names.end());
  for (const std::string& name : names_in(path)) {
    if (!wanted.contains(name)) fs::remove_all(path / name);
  }
}

// Returns the file to which the extents belong, if the node is one.
Fd restore_other(const SavedNode& node) {
  const fs::path path = node.path;
  const std::string action = cat("restore ", quote(node.path));
  fs::remove_all(path);
  if (S_ISLNK(node.mode)) {
    fs::create_symlink(node.target, path);
  } else if (S_ISFIFO(node.mode)) {
    check(mkfifo(path.c_str(), S_IRUSR), action);
  } else if (!node.target.empty()) {
    fs::create_hard_link(node.target, path);
  } else {
    Fd file = open_file(path, O_WRONLY | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR);
    check(ftruncate(file.get(), static_cast<off_t>(node.size)), action);
    return file;
  }
  return {};
}

SavedPart read_part() {
  const auto size = decode<uint32_t>(read_all(STDIN_FILENO, sizeof(uint32_t)));
  return decode<SavedPart>(read_all(STDIN_FILENO, size));
}

}  // namespace

void save_files(const OverlayChanges* changes) {
  FilesWriter writer(changes);
  if (changes != nullptr) {
    writer.add("/", false);
  } else {
    for (const char* folder : {"/tmp", "/var/tmp"}) writer.add(folder, true);
    writer.add(wire::kHome, true);
    for (const std::string& folder : empty_work_folders()) writer.add(folder, true);
  }
  writer.finish();
}

// Attributes come last, since writing changes a time, and a mode may forbid it. In reverse order,
// the first name of a file with several has the last word.
void restore_files() {
  std::vector<SavedNode> nodes;
  Fd file;
  for (SavedPart part; !std::holds_alternative<SavedEnd>(part = read_part());) {
    if (const auto* extent = std::get_if<SavedExtent>(&part)) {
      check(lseek(file.get(), static_cast<off_t>(extent->offset), SEEK_SET), "restore a file");
      write_all(file.get(), extent->bytes, quote(nodes.back().path));
      continue;
    }
    SavedNode& node = nodes.emplace_back(std::move(std::get<SavedNode>(part)));
    S_ISDIR(node.mode) ? restore_folder(node) : void(file = restore_other(node));
    node.names.clear();
  }
  file.close();
  for (const SavedNode& node : std::views::reverse(nodes)) set_attributes(node);
}

}  // namespace cloche::guest
