#include "guest/exec/environment.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/fd.h"
#include "base/text.h"
#include "guest/exec/login.h"

namespace cloche::guest {

const std::vector<std::string>& image_environment() {
  static const auto entries = [] {
    const std::string given = read_file_if_any("/etc/cloche/environment");
    std::vector<std::string> all;
    for (const auto entry : split(given, '\0')) {
      if (entry.find('=') != std::string_view::npos) all.emplace_back(entry);
    }
    return all;
  }();
  return entries;
}

std::vector<std::string> base_environment() {
  const Account& account = login().account;
  std::vector<std::string> all = {has_bash() ? "SHELL=/bin/bash" : "SHELL=/bin/sh", "LANG=C.UTF-8",
                                  "TERM=xterm"};
  std::string path = login().has_root
                         ? "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
                         : "/usr/local/bin:/usr/bin:/bin";
  for (const auto& entry : image_environment()) {
    if (entry.starts_with("PATH=")) path = entry.substr(entry.find('=') + 1);
    all.push_back(entry);
  }
  all.insert(all.end(), {"HOME=" + account.home, "USER=" + account.name, "LOGNAME=" + account.name,
                         cat("PATH=", fs::path(account.home) / ".local/bin",
                             ":/opt/packages/pypi/bin:/opt/packages/npm/bin:", path)});
  return all;
}

bool has_bash() {
  static const bool is_there =
      std::ranges::any_of(std::array{"/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash"},
                          [](const char* path) { return access(path, F_OK) == 0; });
  return is_there;
}

}  // namespace cloche::guest
