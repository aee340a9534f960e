#include "jail/apparmor.h"

#include <unistd.h>

#include "base/fd.h"
#include "base/hash.h"
#include "base/process_status.h"
#include "base/text.h"

namespace cloche::jail {

// tools/needs.sh gives the same command before Cloche is built.
std::optional<std::string> apparmor_remedy() {
  const bool is_restricted =
      read_if_present("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1\n";
  const bool has_profile = read_if_present("/proc/self/attr/current").starts_with("cloche");
  if (!is_restricted || has_profile || geteuid() == 0) return std::nullopt;
  const std::string path = fs::read_symlink("/proc/self/exe");
  constexpr std::string_view kCause = "AppArmor restricts them here, so ";
  if (!is_made_of(path, "/._-+"))  // Other characters are special to the shell or AppArmor.
    return cat(kCause, "install cloche in /usr/local/bin, with the profile in docs/isolation.md");
  const std::string name = "cloche-" + digest_of(path).substr(0, 8);
  return cat(kCause, "run `echo 'abi <abi/4.0>, profile ", name, ' ', path,
             " flags=(unconfined) { userns, }' | sudo tee /etc/apparmor.d/", name,
             " | sudo apparmor_parser -r`");
}

}  // namespace cloche::jail
