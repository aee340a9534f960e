#include "guest/files/transfer.h"

#include <unistd.h>

#include <set>

#include "base/codec.h"
#include "guest/exec/login.h"
#include "guest/files/path_actions.h"
#include "guest/files/system_overlay.h"
#include "guest/files/system_tar.h"
#include "wire/extractor.h"
#include "wire/pattern.h"

namespace cloche::guest {
namespace {

class Transfer : public Job {
 public:
  // `prepare` is called in the child, while it has the agent's privileges.
  Transfer(wire::Mux& mux, wire::JobId id, const std::string& user,
           const std::function<void()>& work, const std::function<void()>& prepare = nullptr)
      : Job(mux, id, spawn([&] { return exit_with_errno(work); }, {prepare, user})) {
    output(wire::Stdio::Notes).cut_off();
  }

  void ended(const WaitResult& result) override {
    Job::ended(result);
    send_reply(to_exited(result));
  }
};

// gVisor has no unnamed files, so a half-written file must be removed. The unpacking process does
// that when its input ends.
class Upload final : public Transfer {
 public:
  using Transfer::Transfer;
  void stop(int /*signal*/) override { input().close(); }
};

// A move between mounts that was killed would leave half a copy behind, so it runs to its end.
class Move final : public Transfer {
 public:
  using Transfer::Transfer;
  void stop(int /*signal*/) override {}
};

class RootExtractor : public wire::Extractor {
 public:
  explicit RootExtractor(bool follows_links) : like_open_(follows_links) {}

 private:
  std::optional<Place> place(const wire::Entry& entry) override {
    if (!like_open_) return Place{"/", entry.name};
    const fs::path requested = '/' + entry.name;
    const bool is_link = entry.kind == wire::EntryKind::Link;
    std::error_code error;
    fs::path path = fs::weakly_canonical(is_link ? requested.parent_path() : requested, error);
    if (is_link) path /= requested.filename();
    const std::string action = cat("write ", quote(requested.native()));
    if (error) fail_system(error.value(), action);
    if (struct stat old{}; entry.kind == wire::EntryKind::File && stat(path.c_str(), &old) == 0) {
      if (S_ISDIR(old.st_mode)) fail_system(EISDIR, action);
      check(access(path.c_str(), W_OK), action);
      return Place{"/", path.relative_path(), old};
    }
    return Place{"/", path.relative_path()};
  }

  bool like_open_;
};

void unpack(bool follows_links) {
  RootExtractor extractor(follows_links);
  wire::ArchiveReader reader(extractor);
  for (std::string bytes; !(bytes = read_all(STDIN_FILENO, kChunk)).empty();) reader.feed(bytes);
}

void write_out(wire::ArchiveWriter& archive) {
  for (std::string bytes; !(bytes = archive.next()).empty();) {
    write_all(STDOUT_FILENO, bytes, "the archive");
  }
}

void add_matches(wire::ArchiveWriter& archive, uint32_t item, const wire::Pattern& pattern) {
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

void pack(const wire::Pack& message, const std::vector<std::string>& source_files) {
  const auto& patterns = message.patterns;
  std::set<fs::path> hidden(source_files.begin(), source_files.end());
  for (const auto& pattern : patterns) hidden.erase(wire::in_guest(pattern, message.folders));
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
    add_matches(archive, item, wire::Pattern(patterns[item], false, message.folders));
  }
  write_out(archive);
  if (unreadable.empty()) return;
  fail_system(EACCES, cat("read ", quote(unreadable[0].native()),
                          unreadable.size() > 1 ? " and others" : ""));
}

void pack_path(const fs::path& path, bool may_be_folder) {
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

int exit_with_errno(const std::function<void()>& work) {
  const auto report_error = [](std::string_view message, int error) {
    write_all(STDERR_FILENO, message, "an error");
    return error != 0 ? error : EIO;
  };
  try {
    work();
    return 0;
  } catch (const Error& error) {
    return report_error(error.cause(), error.system_error());
  } catch (const fs::filesystem_error& error) {
    return report_error(
        cat("cannot read ", error.path1().empty() ? "a folder" : quote(error.path1().native()),
            ": ", error.code().message()),
        error.code().value());
  }
}

std::unique_ptr<Job> start_transfer(wire::Mux& mux, const wire::Unpack& message) {
  return std::make_unique<Upload>(mux, message.job, message.user,
                                  [&] { unpack(message.follows_links); });
}

std::unique_ptr<Job> start_transfer(wire::Mux& mux, const wire::Pack& message,
                                    const std::vector<std::string>& source_files) {
  return std::make_unique<Transfer>(mux, message.job, message.user, [&] {
    if (message.selection == wire::Selection::Patterns) return pack(message, source_files);
    pack_path(wire::in_guest(message.patterns.at(0), message.folders),
              message.selection == wire::Selection::Tree);
  });
}

std::unique_ptr<Job> start_transfer(wire::Mux& mux, const wire::List& message) {
  return std::make_unique<Transfer>(mux, message.job, message.user,
                                    [&] { list(message.path, message.recursive); });
}

std::unique_ptr<Job> start_transfer(wire::Mux& mux, const wire::ActOnPath& message) {
  const auto act = [&] { act_on_path(message); };
  if (message.action == wire::PathAction::Move)
    return std::make_unique<Move>(mux, message.job, message.user, act);
  return std::make_unique<Transfer>(mux, message.job, message.user, act);
}

std::unique_ptr<Job> start_transfer(wire::Mux& mux, const wire::PackSystem& message) {
  return std::make_unique<Transfer>(mux, message.job, "0", write_system_as_tar);
}

std::unique_ptr<Job> start_transfer(wire::Mux& mux, const wire::SaveFiles& message) {
  if (!login().has_root)
    return std::make_unique<Transfer>(mux, message.job, "", [] { save_files(nullptr); });
  OverlayChanges changes;
  return std::make_unique<Transfer>(
      mux, message.job, "0", [&] { save_files(&changes); },
      [&] { changes = find_overlay_changes(); });
}

std::unique_ptr<Job> start_transfer(wire::Mux& mux, const wire::RestoreFiles& message) {
  return std::make_unique<Transfer>(mux, message.job, login().has_root ? "0" : "", restore_files);
}

}  // namespace cloche::guest
