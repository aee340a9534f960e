#include "packages/allowlist.h"

#include <algorithm>
#include <numeric>

#include "base/text.h"

namespace cloche {
namespace {

// Modules whose package has quite another name.
constexpr auto kImportNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"cv2", "opencv-python-headless"},
    {"dateutil", "python-dateutil"},
    {"pil", "pillow"},
    {"skimage", "scikit-image"},
    {"sklearn", "scikit-learn"},
    {"yaml", "pyyaml"},
});

// Of Python's own modules, those that are most often taken for packages.
constexpr std::string_view kBuiltIn =
    " asyncio base64 collections csv datetime functools glob hashlib io itertools json math os "
    "pickle random re shutil socket sqlite3 string subprocess sys threading time tkinter urllib ";

// Counts letters added, dropped, changed, or swapped with their neighbour.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> older(b.size() + 1);
  auto old = older;
  auto row = older;
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    std::swap(older, old);
    std::swap(old, row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({old[j] + 1, row[j - 1] + 1, old[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], older[j - 2] + 1);
    }
  }
  return row.back();
}

}  // namespace

PackageAllowlist::PackageAllowlist(wire::Registry registry, std::string_view popular,
                                   const std::vector<std::string>& configured)
    : registry_(registry), lines_("\n"), has_popular_(!popular.empty()) {
  for (const auto& entry : configured) {
    const std::string name = normal_package_name(registry, entry);
    if (name.ends_with('*')) {
      prefixes_.push_back(name.substr(0, name.size() - 1));
    } else {
      lines_ += name + '\n';
    }
  }
  std::string popular_lines = cat('\n', normal_package_name(registry, popular), '\n');
  // "sklearn" is a stub, but so many install it by mistake that it is among the most downloaded.
  constexpr std::string_view kStub = "\nsklearn";
  if (const size_t at = popular_lines.find(cat(kStub, '\n')); at != std::string::npos)
    popular_lines.erase(at, kStub.size());
  lines_ += popular_lines;
}

bool PackageAllowlist::has(const std::string& name) const {
  const auto covers = [&](const std::string& prefix) { return name.starts_with(prefix); };
  return lines_.find(cat('\n', name, '\n')) != std::string::npos ||
         std::ranges::any_of(prefixes_, covers);
}

std::string PackageAllowlist::refusal_of(const std::string& name, bool can_skip) const {
  if (registry_ == wire::Registry::PyPi && kBuiltIn.find(cat(' ', name, ' ')) != std::string::npos)
    return cat(quote(name), " comes with Python; leave it out of the packages");
  const std::string nearest = nearest_to(name);
  return cat(quote(name), " is not among the ", has_popular_ ? "popular" : "allowed",
             " packages of ", registry_ == wire::Registry::PyPi ? "PyPI; " : "npm; ",
             nearest.empty() ? "check the name." : cat("did you mean ", quote(nearest), '?'),
             " If it is right, ", can_skip ? "use --no-validation (validate_packages), or " : "",
             "have it added to the setting allowed_", name_of(registry_));
}

std::string PackageAllowlist::nearest_to(const std::string& name) const {
  for (const auto& [module, package] : kImportNames) {
    if (registry_ == wire::Registry::PyPi && name == module && has(std::string(package)))
      return std::string(package);
  }
  std::string_view nearest;
  size_t least = 2 + std::min<size_t>(name.size() / 5, 4);
  for (const auto other : split(lines_, '\n')) {
    if (std::max(name.size(), other.size()) - std::min(name.size(), other.size()) >= least)
      continue;
    if (const size_t edits = edit_distance(name, other); edits < least && !other.empty()) {
      least = edits;
      nearest = other;
    }
  }
  return std::string(nearest);
}

}  // namespace cloche
