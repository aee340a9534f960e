#include "cli/run/downloads.h"

#include <unistd.h>

#include "base/error.h"
#include "wire/messages.h"
#include "wire/pattern.h"

namespace cloche::cli {

void check_writable(const fs::path& folder, std::string_view option) {
  fs::path existing = folder.empty() ? folder : fs::absolute(folder);
  std::error_code unreadable;
  while (!existing.empty() && !fs::exists(existing, unreadable)) existing = existing.parent_path();
  if (!fs::is_directory(existing) || access(existing.c_str(), W_OK | X_OK) < 0) {
    fail(Fault::InvalidRequest, "cannot download into ", quote(folder.native()), ": ",
         quote(existing.native()), " is not a writable folder; choose another with ", option);
  }
}

Download parse_download(std::string_view text, bool several_sources) {
  const size_t colon = text.find(':');
  const std::string guest(text.substr(0, colon));
  const fs::path local = colon == std::string_view::npos ? "." : text.substr(colon + 1);
  if (guest.empty() || local.empty()) {
    fail(Fault::InvalidRequest, "--download ", quote(text), " lacks a path; write GUEST[:LOCAL]");
  }
  Download download{.pattern = guest, .folder = local};
  std::error_code unreadable;
  const bool is_folder = !local.has_filename() || fs::is_directory(local, unreadable);
  if (wire::in_guest(guest) == wire::kHome || guest.ends_with("/.")) {
    download.rename = "";
  } else if (!is_folder && !several_sources && !wire::Pattern(guest).has_wildcards()) {
    if (fs::is_other(local, unreadable) || fs::is_symlink(local, unreadable)) {
      fail(Fault::InvalidRequest, "a download would replace ", quote(local.native()),
           ", which is not an ordinary file; name a file or a folder");
    }
    download.folder = local.has_parent_path() ? local.parent_path() : ".";
    download.rename = local.filename();
  }
  check_writable(download.folder, "GUEST:LOCAL");
  return download;
}

std::optional<DownloadWriter::Place> DownloadWriter::place(const wire::Entry& entry) {
  const Download& download = downloads_.at(entry.item);
  std::string name = entry.name;
  if (download.rename) name.replace(0, name.find('/'), *download.rename);
  if (name.starts_with('/')) name.erase(0, 1);
  if (name.empty()) return std::nullopt;
  return Place{download.folder / subfolder_, name};
}

}  // namespace cloche::cli
