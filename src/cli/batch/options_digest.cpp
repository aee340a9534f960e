#include "cli/batch/options_digest.h"

#include <algorithm>
#include <set>

#include "base/hash.h"
#include "image/recipe.h"

namespace cloche::cli {
namespace {

// Results keep these hashes, so neither their order nor what goes into them may change.
constexpr auto kKinds = std::to_array<std::string_view>(
    {"other limits", "another language, or other variables or arguments", "other uploads",
     "other packages", "another network policy",
     "another image, user, folder, backend or isolation"});
constexpr size_t kHashSize = 6;

// Times are left out, so that a copy of the files is as good as the files.
std::string describe_tree(const fs::path& root, const std::vector<fs::path>& left_out) {
  std::set<fs::path> paths = {root};
  if (fs::is_directory(root)) paths.insert(fs::recursive_directory_iterator(root), {});
  std::string text;
  const fs::path real_root = fs::canonical(root);
  for (const fs::path& path : paths) {
    const fs::path real = (real_root / path.lexically_relative(root)).lexically_normal();
    if (std::ranges::count(left_out, real) + std::ranges::count(left_out, real.parent_path()) > 0)
      continue;
    const auto status = path == root ? fs::status(path) : fs::symlink_status(path);
    text += cat(path.lexically_relative(root), '\0');
    if (fs::is_symlink(status)) text += fs::read_symlink(path);
    if (!fs::is_regular_file(status)) continue;
    const bool is_executable = (status.permissions() & fs::perms::owner_exec) != fs::perms::none;
    text += cat(checksum_of_file(open_file(path, O_RDONLY).get()), is_executable ? "x" : "");
  }
  return digest_of(text);
}

template <class Texts>
std::string describe_list(const Texts& texts) {
  return cat(texts.size(), ':', join(texts, std::string_view("\0", 1)));
}

}  // namespace

OptionsDigest::OptionsDigest(const RunSpec& defaults, const std::vector<fs::path>& own_files) {
  std::vector<fs::path> left_out;
  std::error_code unreadable;  // The code that opens the path reports this error.
  for (const fs::path& path : own_files) {
    left_out.push_back(fs::weakly_canonical(fs::absolute(path), unreadable));
    left_out.emplace_back(cat(left_out.back(), ".ahead"));
  }
  for (const auto& [host, guest] : defaults.files.uploads)
    uploads_ += guest + describe_tree(host, left_out);
  if (image::is_recipe_file(defaults.sandbox.image))
    recipe_ = digest_of(read_file_if_any(defaults.sandbox.image));
}

std::string OptionsDigest::of(const RunSpec& spec) const {
  std::string limits = cat(spec.exec.timeout, ' ', spec.sandbox.memory_mb, ' ', spec.sandbox.cpus,
                           ' ', spec.sandbox.disk_mb, ' ', spec.sandbox.max_processes);
  for (const auto& [name, value] : limits_in(spec)) limits += cat(' ', name, '=', value);
  std::string program = cat(name_of(spec.sandbox.language), describe_list(spec.exec.args));
  for (const auto& [name, value] : spec.exec.env_vars) program += cat('\0', name, '=', value);
  std::string network = spec.sandbox.network.is_open() ? "on" : "off";
  if (const auto& domains = spec.sandbox.network.allowed_domains) network = describe_list(*domains);
  if (spec.sandbox.network.allow_registries) network += " registries";
  for (const auto& [name, secret] : spec.sandbox.network.secrets)
    network += cat(' ', name, describe_list(secret.hosts));
  std::string sandbox = cat(spec.sandbox.image, recipe_, ' ', spec.sandbox.backend);
  for (const IsolationLayer layer : spec.sandbox.require) sandbox += cat(' ', name_of(layer));
  if (spec.sandbox.root || !spec.sandbox.user.empty() || !spec.sandbox.cwd.empty())
    sandbox += cat(spec.sandbox.root ? " root " : " ", spec.sandbox.user, ' ', spec.sandbox.cwd);

  std::string hashes;
  for (const auto& text :
       {limits, program, uploads_, describe_list(spec.sandbox.packages), network, sandbox})
    hashes += digest_of(text).substr(0, kHashSize);
  return hashes;
}

std::string_view OptionsDigest::difference(std::string_view one, std::string_view other) {
  const size_t common = std::ranges::mismatch(one, other).in1 - one.begin();
  return kKinds.at(std::min(common / kHashSize, kKinds.size() - 1));
}

}  // namespace cloche::cli
