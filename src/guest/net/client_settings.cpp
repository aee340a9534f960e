#include "guest/net/client_settings.h"

#include <unistd.h>

#include "guest/exec/login.h"
#include "guest/files/mount.h"

namespace cloche::guest {
namespace {

constexpr const char* kSystemBundle = "/etc/ssl/certs/ca-certificates.crt";
constexpr const char* kOwnBundle = "/run/cloche/authorities.pem";
constexpr std::string_view kAddedMark = "\n# Added by Cloche\n";
constexpr const char* kPackageSettings = "/run/cloche/package_settings";

// A session's root may have put a link or a pipe in the place of any of these files.
std::string read_regular(const fs::path& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  const bool is_regular = file && S_ISREG(status_of(file.get()).st_mode);
  return is_regular ? read_all(file.get(), 16 * kMiB) : "";
}

// It fails only where root has removed the folder, or filled its disk.
void replace_file(const fs::path& path, std::string_view content) {
  const std::string draft = cat(path, ".new");
  unlink(draft.c_str());
  const Fd file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
  const bool is_whole = write(file.get(), content.data(), content.size()) == std::ssize(content);
  if (!is_whole || rename(draft.c_str(), path.c_str()) < 0) unlink(draft.c_str());
}

// A committed image has the authorities of the session that it was made from.
std::string bundle_with(const std::string& authorities) {
  const std::string usual =
      login().has_root ? read_regular(kSystemBundle) : read_file_if_any(kSystemBundle);
  return cat(usual.substr(0, usual.find(kAddedMark)), kAddedMark, authorities);
}

}  // namespace

// Root's packages could not replace a file that is mounted. An imported image may lack the file.
ClientSettings::ClientSettings() {
  std::error_code removed_by_root;
  for (const fs::path& path : fs::directory_iterator(kPackageSettings, removed_by_root))
    offline_settings_[path.filename()] = read_regular(path);
  if (login().has_root) return;
  write_file(kOwnBundle, bundle_with(""));
  mount(kOwnBundle, kSystemBundle, "", MS_BIND, "");
}

void ClientSettings::apply(const wire::Connect& message) {
  if (message.authorities != applied_.authorities) {
    const std::string bundle = bundle_with(message.authorities);
    if (login().has_root) {
      for (const char* path : {kOwnBundle, kSystemBundle}) replace_file(path, bundle);
    } else {
      write_file(kOwnBundle, bundle);
    }
  }
  if (message.package_settings != applied_.package_settings) {
    auto files = message.package_settings.value_or(offline_settings_);
    for (const auto& [name, offline] : offline_settings_)
      replace_file(fs::path(kPackageSettings) / name, files[name]);
  }
  applied_ = message;
}

std::vector<std::string> ClientSettings::variables() const {
  std::vector<std::string> all = applied_.variables;
  if (applied_.authorities.empty()) return all;
  for (const std::string_view name : split(kAuthorityVariables, ','))
    all.push_back(cat(name, '=', kOwnBundle));
  return all;
}

}  // namespace cloche::guest
