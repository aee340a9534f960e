#include "guest/files/folder_watch.h"

#include <poll.h>
#include <sys/inotify.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <thread>

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "wire/extractor.h"

namespace cloche::guest {
namespace {

constexpr uint32_t kAppeared = IN_CREATE | IN_MOVED_TO;
constexpr uint32_t kVanished = IN_DELETE | IN_MOVED_FROM;
constexpr int kMostReads = 64;     // More than the kernel's queue holds, as a rule.
constexpr auto kMergeTime = 20ms;  // Lets the kernel merge a file's many write events.

// Bytes that are not UTF-8 stay as they are.
std::string event_line(std::string_view kind, std::string_view path, std::string_view cause) {
  std::string line = cat(R"({"kind":")", kind, R"(","cause":")", cause, R"(","path":")");
  for (const unsigned char byte : path) {
    std::array<char, 8> escaped{static_cast<char>(byte)};
    if (byte < ' ' || byte == '"' || byte == '\\')
      (void)snprintf(escaped.data(), escaped.size(), "\\u%04x", byte);
    line += escaped.data();
  }
  return line + "\"}\n";
}

class FolderWatch {
 public:
  FolderWatch(fs::path root, bool recursive)
      : root_(std::move(root)),
        recursive_(recursive),
        events_(check(inotify_init1(IN_CLOEXEC | IN_NONBLOCK), "watch ", quote(root_.native()))) {}

  void run() {
    add("", false);
    const int top = folders_.begin()->first;
    // A folder that is in use gets no event of its own when it is removed.
    real_root_ = fs::canonical(root_);
    parent_ =
        inotify_add_watch(events_.get(), real_root_.parent_path().c_str(), kVanished | IN_MASK_ADD);
    report("ready", "");
    std::array<pollfd, 2> sources = {{{events_.get(), POLLIN, 0}, {STDIN_FILENO, POLLIN, 0}}};
    while (true) {
      write_all(STDOUT_FILENO, std::exchange(lines_, {}), "the changes");
      if (!folders_.contains(top)) return;
      poll(sources.data(), sources.size(), -1);
      const bool is_asked = sources[1].revents != 0;
      if (!is_asked) std::this_thread::sleep_for(kMergeTime);
      if (is_asked && read_some(STDIN_FILENO).value_or("").empty()) sources[1].fd = -1;
      for (int reads = 0; read_events() && reads < kMostReads;) ++reads;
      if (is_asked) report("synced", "");
    }
  }

 private:
  void report(std::string_view kind, std::string_view path, std::string_view cause = "") {
    lines_ += event_line(kind, path, cause);
  }

  // False if there were few, and so no more.
  bool read_events() {
    const std::string bytes = read_some(events_.get()).value_or("");
    inotify_event event{};
    for (size_t at = 0; at < bytes.size(); at += sizeof(event) + event.len) {
      std::memcpy(&event, &bytes[at], sizeof(event));
      const std::string_view name = event.len == 0 ? "" : &bytes[at + sizeof(event)];
      if (event.wd == parent_ && !name.empty() && name == real_root_.filename()) folders_.clear();
      if (!folders_.empty()) handle(event, name);
    }
    return bytes.size() > kChunk / 2;
  }

  // A new folder may have been filled before its watch was added. PATH_MAX bounds the depth.
  void add(const std::string& folder, bool is_new) {  // NOLINT(*-no-recursion)
    const fs::path path = root_ / folder;
    const int watch = inotify_add_watch(events_.get(), path.c_str(),
                                        kAppeared | kVanished | IN_MODIFY | IN_ATTRIB | IN_ONLYDIR);
    if (folder.empty()) check(watch, "watch ", quote(root_.native()));
    if (watch < 0 && errno != ENOENT && errno != EACCES) report("overflow", "");
    if (watch < 0) return;
    folders_[watch] = folder;
    if (!recursive_) return;
    std::error_code gone;
    for (fs::directory_iterator entry(path, gone); entry != end(entry); entry.increment(gone)) {
      const std::string name = folder + entry->path().filename().native();
      if (is_new && !entry->path().filename().native().starts_with(wire::kUploadPrefix))
        report("created", name, entry->is_regular_file(gone) ? "found" : "");
      if (!entry->is_symlink(gone) && entry->is_directory(gone)) add(name + '/', is_new);
    }
  }

  void forget(const std::string& folder) {
    std::erase_if(folders_, [&](const auto& entry) {
      const bool is_inside = entry.second.starts_with(folder);
      if (is_inside) inotify_rm_watch(events_.get(), entry.first);
      return is_inside;
    });
  }

  void handle(const inotify_event& event, std::string_view name) {
    const auto has = [&](uint32_t bits) { return (event.mask & bits) != 0; };
    if (has(IN_Q_OVERFLOW)) {
      report("overflow", "");
      return add("", false);
    }
    if (has(IN_IGNORED)) folders_.erase(event.wd);
    const auto folder = folders_.find(event.wd);
    if (name.empty() || folder == folders_.end()) return;
    const std::string path = cat(folder->second, name);
    if (name.starts_with(wire::kUploadPrefix)) {
      if (has(IN_MOVED_FROM)) upload_ = event.cookie;
    } else if (has(kVanished)) {
      report("removed", path, has(IN_MOVED_FROM) ? "move" : "");
      if (has(IN_ISDIR)) forget(path + '/');
    } else {
      std::string_view cause = has(IN_ATTRIB) ? "attributes" : "";
      if (has(IN_MOVED_TO)) cause = event.cookie == upload_ ? "upload" : "move";
      report(has(kAppeared) ? "created" : "modified", path, cause);
      if (recursive_ && has(IN_ISDIR) && has(kAppeared)) add(path + '/', true);
    }
  }

  fs::path root_, real_root_;
  int parent_ = -1;                 // The watch descriptor of the folder above.
  std::optional<uint32_t> upload_;  // The cookie of the last move of an upload into its place.
  bool recursive_;
  Fd events_;
  std::map<int, std::string> folders_;  // By watch descriptor. Each is "" or ends in a slash.
  std::string lines_;
};

}  // namespace

void watch_folder(const std::string& folder, bool recursive) {
  FolderWatch(folder, recursive).run();
}

}  // namespace cloche::guest
