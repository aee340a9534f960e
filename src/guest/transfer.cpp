#include "guest/transfer.h"

#include <unistd.h>

#include <set>

#include "base/codec.h"
#include "wire/extractor.h"
#include "wire/pattern.h"

namespace cloche::guest {
namespace {

int exit_with_errno(const std::function<void()>& work) {
  const auto complain = [](std::string_view message, int error) {
    write_all(STDERR_FILENO, message, "an error");
    return error != 0 ? error : EIO;
  };
  try {
    work();
    return 0;
  } catch (const Error& error) {
    return complain(error.what(), error.system_error());
  } catch (const fs::filesystem_error& error) {
    return complain(
        cat("cannot read ", error.path1().empty() ? "a folder" : quote(error.path1().native()),
            ": ", error.code().message()),
        error.code().value());
  }
}

class Transfer : public Job {
 public:
  Transfer(wire::Mux& mux, wire::JobId id, const std::function<void()>& work)
      : Job(mux, id, spawn([&] { return exit_with_errno(work); })) {
    outlet(wire::Stdio::Notes).cut_off();
  }

  void ended(const Death& death) override {
    Job::ended(death);
    tell(exit_of(death));
  }
};

// gVisor has no files without names, so one that is only half written must be removed. The process
// does that when its input ends.
class Upload final : public Transfer {
 public:
  using Transfer::Transfer;
  void stop(int /*signal*/) override { inlet().close(); }
};

class RootExtractor : public wire::Extractor {
 public:
  explicit RootExtractor(bool like_open) : like_open_(like_open) {}

 private:
  std::optional<Place> place(const wire::Entry& entry) override {
    if (!like_open_) return Place{"/", entry.name};
    const fs::path asked = '/' + entry.name;
    const bool is_link = entry.kind == wire::EntryKind::Link;
    std::error_code error;
    fs::path path = fs::weakly_canonical(is_link ? asked.parent_path() : asked, error);
    if (is_link) path /= asked.filename();
    const std::string action = cat("write ", quote(asked.native()));
    if (error) fail_system(error.value(), action);
    if (entry.kind == wire::EntryKind::File && fs::exists(path, error)) {
      if (fs::is_directory(path, error)) fail_system(EISDIR, action);
      check(access(path.c_str(), W_OK), action);
      return Place{"/", path.relative_path(), access(path.c_str(), X_OK) == 0};
    }
    return Place{"/", path.relative_path()};
  }

  bool like_open_;
};

void unpack(bool like_open) {
  RootExtractor extractor(like_open);
  wire::ArchiveReader reader(extractor);
  for (std::string bytes; !(bytes = read_all(STDIN_FILENO, kChunk)).empty();) reader.feed(bytes);
}

void write_out(wire::ArchiveWriter& archive) {
  for (std::string bytes; !(bytes = archive.next()).empty();) {
    write_all(STDOUT_FILENO, bytes, "the archive");
  }
}

void gather(wire::ArchiveWriter& archive, uint32_t item, const wire::Pattern& pattern) {
  std::error_code absent;
  fs::recursive_directory_iterator walk(pattern.base(),
                                        fs::directory_options::skip_permission_denied, absent);
  for (const auto& entry : walk) {
    const std::string name = entry.path().lexically_relative(pattern.base());
    const bool selected = pattern.selects(name);
    if (selected && entry.exists(absent)) archive.add_tree(item, entry, name);
    if (selected || !pattern.may_select_beneath(name)) walk.disable_recursion_pending();
  }
}

void pack(const std::vector<std::string>& patterns, const std::vector<std::string>& own_files) {
  std::set<fs::path> hidden;
  for (const auto& name : own_files) hidden.insert(wire::in_guest(name));
  for (const auto& pattern : patterns) hidden.erase(wire::in_guest(pattern));
  std::vector<fs::path> unreadable;
  wire::ArchiveWriter archive(UINT64_MAX, [&](const fs::path& path) {
    if (hidden.contains(path)) return false;
    std::error_code ignored;
    const int needed = fs::is_directory(path, ignored) ? R_OK | X_OK : R_OK;
    if (access(path.c_str(), needed) == 0 || errno != EACCES) return true;
    unreadable.push_back(path);
    return false;
  });
  for (uint32_t item = 0; item < patterns.size(); ++item) {
    gather(archive, item, wire::Pattern(patterns[item]));
  }
  write_out(archive);
  if (unreadable.empty()) return;
  fail_system(EACCES, cat("read ", quote(unreadable[0].native()),
                          unreadable.size() > 1 ? " and others" : ""));
}

void pack_one(const fs::path& path, bool may_be_folder) {
  const std::string action = cat("read ", quote(path.native()));
  struct stat status{};
  check(stat(path.c_str(), &status), action);
  if (S_ISDIR(status.st_mode) && !may_be_folder) fail_system(EISDIR, action);
  if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
    fail_system(EINVAL, action + ", which is not a file");
  wire::ArchiveWriter archive(UINT64_MAX);
  archive.add_tree(0, path, path.filename());
  write_out(archive);
}

void list(const fs::path& folder, bool recursive) {
  open_file(folder, O_RDONLY | O_DIRECTORY);
  std::vector<wire::Entry> entries;
  size_t size = 0;
  fs::recursive_directory_iterator walk(folder, fs::directory_options::skip_permission_denied);
  for (const fs::path& path : walk) {
    if (!recursive) walk.disable_recursion_pending();
    struct stat status{};
    if (lstat(path.c_str(), &status) < 0) continue;
    wire::Entry& entry = entries.emplace_back();
    entry.name = path.lexically_relative(folder);
    entry.modified = status.st_mtime;
    if (S_ISDIR(status.st_mode)) entry.kind = wire::EntryKind::Directory;
    if (S_ISLNK(status.st_mode)) entry.kind = wire::EntryKind::Link;
    if (S_ISREG(status.st_mode)) entry.size = status.st_size;
    size += encode(entry).size();
    if (size > wire::kLargestListing) {
      throw Error(Fault::FileError,
                  cat("cannot list ", quote(folder.native()), ": its names pass 8 MiB"), 0, E2BIG);
    }
  }
  std::ranges::sort(entries, {}, &wire::Entry::name);
  write_all(STDOUT_FILENO, encode(entries), "the list");
}

}  // namespace

std::unique_ptr<Job> start_transfer(wire::Mux& mux, const wire::Unpack& order) {
  return std::make_unique<Upload>(mux, order.job, [&] { unpack(order.like_open); });
}

std::unique_ptr<Job> start_transfer(wire::Mux& mux, const wire::Pack& order,
                                    const std::vector<std::string>& own_files) {
  return std::make_unique<Transfer>(mux, order.job, [&] {
    if (order.selection == wire::Selection::Patterns) return pack(order.patterns, own_files);
    pack_one(wire::in_guest(order.patterns.at(0)), order.selection == wire::Selection::Tree);
  });
}

std::unique_ptr<Job> start_transfer(wire::Mux& mux, const wire::List& order) {
  return std::make_unique<Transfer>(mux, order.job,
                                    [&] { list(wire::in_guest(order.path), order.recursive); });
}

}  // namespace cloche::guest
