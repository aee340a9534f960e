#include "guest/files/path_actions.h"

#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>

#include "base/codec.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/scope_exit.h"
#include "guest/exec/account.h"

namespace cloche::guest {
namespace {

constexpr std::string_view kUserAttributes = "user.";

// Its caller words the message.
[[noreturn]] void throw_errno(int error) {
  throw fs::filesystem_error("", {error, std::generic_category()});
}

struct stat status_without_following(const fs::path& path) {
  struct stat status{};
  if (lstat(path.c_str(), &status) < 0) throw_errno(errno);
  return status;
}

wire::Attributes attributes_of(const fs::path& path) {
  std::string names(kChunk, '\0');
  names.resize(std::max<ssize_t>(llistxattr(path.c_str(), names.data(), names.size()), 0));
  wire::Attributes attributes;
  for (const std::string_view name : split(names, '\0')) {
    if (!name.starts_with(kUserAttributes)) continue;
    std::string value(kChunk, '\0');
    const ssize_t size = lgetxattr(path.c_str(), cat(name).c_str(), value.data(), value.size());
    if (size >= 0) attributes[cat(name.substr(kUserAttributes.size()))] = value.substr(0, size);
  }
  return attributes;
}

void set_attributes(const fs::path& path, const wire::Attributes& attributes) {
  for (const auto& [name, value] : attributes) {
    if (setxattr(path.c_str(), cat(kUserAttributes, name).c_str(), value.data(), value.size(), 0) <
        0)
      throw_errno(errno);
  }
}

wire::FileStatus describe(const fs::path& path, const IdNames& names) {
  const struct stat status = status_without_following(path);
  wire::FileStatus found{.mode = status.st_mode,
                         .uid = status.st_uid,
                         .gid = status.st_gid,
                         .size = static_cast<uint64_t>(status.st_size),
                         .modified = status.st_mtime,
                         .path = path,
                         .owner = names.user(status.st_uid),
                         .group = names.group(status.st_gid),
                         .attributes = attributes_of(path)};
  if (!S_ISLNK(status.st_mode)) return found;
  found.link_target = fs::read_symlink(path);
  std::error_code leads_nowhere;
  found.real_path = fs::canonical(path, leads_nowhere);
  if (struct stat real{}; stat(path.c_str(), &real) == 0) found.real_mode = real.st_mode;
  return found;
}

void write_entries(const fs::path& folder, uint32_t depth) {
  open_file(folder, O_RDONLY | O_DIRECTORY);
  const IdNames names;
  std::vector<wire::FileStatus> entries;
  size_t size = 0;
  fs::recursive_directory_iterator walk(folder, fs::directory_options::skip_permission_denied);
  for (const fs::path& path : walk) {
    if (walk.depth() + 1U >= depth) walk.disable_recursion_pending();
    try {
      size += encode(entries.emplace_back(describe(path, names))).size();
    } catch (const fs::filesystem_error&) {  // NOLINT(bugprone-empty-catch): it has just gone.
    }
    if (size > wire::kLargestListing) throw_errno(E2BIG);
  }
  std::ranges::sort(entries, {}, [](const auto& entry) { return fs::path(entry.path); });
  write_all(STDOUT_FILENO, encode(entries), "the list");
}

// fs::copy_file would report a full disk as an I/O error.
void copy_content(const fs::path& from, const fs::path& to) {
  const Fd source = open_file(from, O_RDONLY);
  const Fd copy = open_file(to, O_WRONLY | O_CREAT | O_EXCL);
  for (ssize_t sent = 1; sent != 0;) {
    sent = sendfile(copy.get(), source.get(), nullptr, kMiB);
    if (sent < 0) throw_errno(errno);
  }
}

// PATH_MAX bounds the depth.
void copy_with_times(const fs::path& from, const fs::path& to) {  // NOLINT(*-no-recursion)
  const struct stat status = status_without_following(from);
  if (S_ISDIR(status.st_mode)) {
    fs::create_directory(to);
    for (const fs::path& child : fs::directory_iterator(from))
      copy_with_times(child, to / child.filename());
  } else if (S_ISREG(status.st_mode)) {
    copy_content(from, to);
  } else {
    fs::copy(from, to, fs::copy_options::copy_symlinks);
  }
  if (!S_ISLNK(status.st_mode))
    fs::permissions(to, static_cast<fs::perms>(status.st_mode) & fs::perms::mask);
  const std::array<timespec, 2> times = {status.st_atim, status.st_mtim};
  utimensat(AT_FDCWD, to.c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
}

bool is_mount_point(const fs::path& folder) {
  return read_file("/proc/self/mounts").find(cat(' ', folder, ' ')) != std::string::npos;
}

// A folder that cannot go, such as a mount point, would otherwise be emptied before that shows.
void check_removable(const fs::path& path) {
  const bool is_folder = S_ISDIR(status_without_following(path).st_mode);
  int error = access(path.parent_path().c_str(), W_OK) < 0 ? errno : 0;
  if (is_folder && is_mount_point(fs::canonical(path))) error = EBUSY;
  if (error != 0) throw_errno(error);
}

// Between mounts, the source stays until its copy is whole and in its place.
void move(const fs::path& from, const fs::path& to) {
  check_removable(from);
  fs::create_directories(to.parent_path());
  std::error_code error;
  fs::rename(from, to, error);
  if (!error) return;
  if (error != std::errc::cross_device_link) throw_errno(error.value());
  const fs::path partial = to.parent_path() / cat(".moving-", getpid());
  const ScopeExit clean_up([&] { fs::remove_all(partial, error); });
  copy_with_times(from, partial);
  fs::rename(partial, to);
  fs::remove_all(from);
}

}  // namespace

void act_on_path(const wire::ActOnPath& message) {
  using enum wire::PathAction;
  const fs::path path = message.path;
  const fs::path destination = message.destination;
  try {
    if (message.action == Stat) write_all(STDOUT_FILENO, encode(describe(path, {})), "the status");
    if (message.action == StatEntries) write_entries(path, message.depth);
    if (message.action == SetAttributes) set_attributes(path, message.attributes);
    if (message.action == Move) move(path, destination);
    if (message.action == MakeFolder) fs::create_directories(path);
    if (message.action == Remove || message.action == RemoveTree) check_removable(path);
    if (message.action == Remove) fs::remove(path);
    if (message.action == RemoveTree) fs::remove_all(path);
  } catch (const fs::filesystem_error& error) {
    constexpr auto kVerbs = std::to_array(
        {"find ", "move ", "remove ", "remove ", "make ", "list ", "set the attributes of "});
    fail_system(error.code().value(),
                cat(kVerbs.at(static_cast<size_t>(message.action)), quote(path.native()),
                    message.action == Move ? " to " + quote(destination.native()) : ""));
  }
}

}  // namespace cloche::guest
