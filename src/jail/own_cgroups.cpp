#include "jail/own_cgroups.h"

#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.h"

namespace cloche::jail {
namespace {

constexpr std::string_view kOwnLeaf = "cloche-engine";

bool has_word(std::string_view words, char separator, std::string_view word) {
  return std::ranges::count(split(trim(words), separator), word) > 0;
}

bool is_writable(const fs::path& path) { return access(path.c_str(), W_OK) == 0; }

fs::path find_cgroup(std::string_view memberships, std::string_view mounts,
                     std::string_view controller) {
  fs::path own;
  for (const auto line : split(memberships, '\n')) {
    const auto columns = split(line, ':');
    if (columns.size() >= 3 && has_word(columns[1], ',', controller)) {
      own = line.substr(columns[0].size() + columns[1].size() + 2);
    }
  }
  for (const auto line : split(mounts, '\n')) {
    const auto columns = split(line, ' ');
    if (own.empty() || columns.size() < 10) continue;
    const auto type = columns[columns.size() - 3];
    const bool fits = controller.empty()
                          ? type == "cgroup2"
                          : type == "cgroup" && has_word(columns.back(), ',', controller);
    const fs::path beneath = own.lexically_relative(columns[3]);
    if (!fits || beneath.empty() || *beneath.begin() == "..") continue;
    return beneath == "." ? fs::path(columns[4]) : columns[4] / beneath;
  }
  return {};
}

bool lists_controllers(const fs::path& file) {
  const std::string words = read_file_if_any(file);
  return has_word(words, ' ', "memory") && has_word(words, ' ', "cpu") &&
         has_word(words, ' ', "pids");
}

// Root can write to any cgroup, so for root we require systemd's delegation attribute.
bool is_delegated(const fs::path& own) {
  return geteuid() != 0 || getxattr(own.c_str(), "trusted.delegate", nullptr, 0) > 0 ||
         getxattr(own.c_str(), "user.delegate", nullptr, 0) > 0;
}

// A v2 cgroup cannot both hold processes and pass controllers down. So when we are alone in one
// that was delegated to us, we step into a leaf of it, as systemd asks of such programs.
bool can_subdivide(const fs::path& own) {
  const fs::path control = own / "cgroup.subtree_control";
  if (!is_writable(own) || !is_writable(own / "cgroup.procs")) return false;
  if (lists_controllers(control)) return true;
  if (!lists_controllers(own / "cgroup.controllers")) return false;
  try {
    if (fs::exists(own / "cgroup.type")) {  // The root lacks this file, and is free of the rule.
      if (!is_delegated(own) || trim(read_file(own / "cgroup.procs")) != cat(getpid()))
        return false;
      fs::create_directory(own / kOwnLeaf);
      write_file(own / kOwnLeaf / "cgroup.procs", "0");
    }
    write_file(control, "+memory +cpu +pids");
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

}  // namespace

fs::path own_cgroup(std::string_view controller) {
  return find_cgroup(read_file_if_any("/proc/self/cgroup"),
                     read_file_if_any("/proc/self/mountinfo"), controller);
}

std::optional<CgroupParents> find_cgroup_parents() {
  const std::string memberships = read_file_if_any("/proc/self/cgroup");
  const std::string mounts = read_file_if_any("/proc/self/mountinfo");
  const auto own = [&](std::string_view name) { return find_cgroup(memberships, mounts, name); };
  if (const auto unified = own(""); !unified.empty() && can_subdivide(unified)) {
    return CgroupParents{true, unified, unified, unified, ""};
  }
  const std::array folders = {own("memory"), own("cpu"), own("pids")};
  if (!std::ranges::all_of(folders, is_writable)) return std::nullopt;
  const fs::path cpuacct = own("cpuacct");
  return CgroupParents{false, folders[0], folders[1], folders[2],
                       is_writable(cpuacct) ? cpuacct : ""};
}

}  // namespace cloche::jail
