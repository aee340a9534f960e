#include "api/package_spec.h"

#include <algorithm>

#include "base/error.h"

namespace cloche {
namespace {

using wire::Registry;

constexpr size_t kLongestSpec = 400;

bool starts_plainly(std::string_view text) {
  return !text.empty() && is_made_of(text.substr(0, 1), "");
}

// Installers take these for files, even without a slash.
bool names_archive(std::string_view text) {
  constexpr std::array kEndings = {".whl", ".zip", ".tar", ".tgz", ".tbz", ".txz",  ".tlz",
                                   ".gz",  ".bz2", ".xz",  ".lz",  ".zst", ".lzma", ".egg"};
  const std::string name = lowercase(trim(text));
  return std::ranges::any_of(kEndings, [&](const char* ending) { return name.ends_with(ending); });
}

// Accepts a version specifier or an environment marker.
bool is_pypi_clause(std::string_view text, std::string_view punctuation) {
  return is_made_of(text, punctuation) && text.find(" -") == std::string_view::npos &&
         !names_archive(text);
}

std::optional<PackageSpec> parse_pypi(std::string_view text) {
  const auto name = text.substr(0, text.find_first_of(" [(<>=!~;"));
  if (!starts_plainly(name) || !is_made_of(name, "-_.") || names_archive(name)) return std::nullopt;
  const auto rest = trim(text.substr(name.size()));
  auto versions = trim(rest.substr(0, rest.find(';')));
  if (!is_pypi_clause(rest.substr(versions.size()), ";-_.<>=!~'\"() ")) return std::nullopt;
  if (const size_t end = versions.find(']');
      versions.starts_with('[') && end != std::string::npos) {
    if (!is_pypi_clause(versions.substr(1, end - 1), "-_., ")) return std::nullopt;
    versions = trim(versions.substr(end + 1));
  }
  if (!versions.empty() &&
      (versions.find_first_of("(<>=!~") != 0 || !is_pypi_clause(versions, "-_.,<>=!~*+() "))) {
    return std::nullopt;
  }
  if (name.ends_with(".txt") || (versions.starts_with('=') && !versions.starts_with("==")))
    return std::nullopt;
  PackageSpec spec{normal_package_name(Registry::PyPi, name)};
  spec.text = cat(spec.name, rest);
  spec.is_pinned = versions.starts_with("==") && versions.find('*') == std::string::npos;
  return spec;
}

std::optional<PackageSpec> parse_npm(std::string_view text) {
  const auto name = text.substr(0, text.find('@', 1));
  const auto parts = split(name.substr(name.starts_with('@') ? 1 : 0), '/');
  const auto is_part = [](auto part) { return starts_plainly(part) && is_made_of(part, "-_.~"); };
  const auto range = trim(text.substr(std::min(name.size() + 1, text.size())));
  if (parts.size() != (name.starts_with('@') ? 2 : 1) || !std::ranges::all_of(parts, is_part) ||
      !is_made_of(range, "-.+^~<>=*| ") || range.find_first_of(".-") == 0 || names_archive(text)) {
    return std::nullopt;
  }
  const auto numbers = split(range.substr(0, range.find('-')), '.');
  const auto is_number = [](auto part) { return parse_number<uint64_t>(part).has_value(); };
  return PackageSpec{std::string(name), std::string(text),
                     numbers.size() == 3 && std::ranges::all_of(numbers, is_number)};
}

}  // namespace

std::string normal_package_name(Registry registry, std::string_view name) {
  if (registry == Registry::Npm) return std::string(name);
  std::string normal;
  for (const char c : lowercase(name)) {
    const bool is_joint = c == '-' || c == '_' || c == '.';
    if (!is_joint || !normal.ends_with('-')) normal += is_joint ? '-' : c;
  }
  return normal;
}

PackageSpec PackageSpec::parse(Registry registry, std::string_view given) {
  const bool is_pypi = registry == Registry::PyPi;
  if (given.size() <= kLongestSpec) {
    if (auto spec = (is_pypi ? parse_pypi : parse_npm)(trim(given))) return std::move(*spec);
  }
  fail(Fault::InvalidRequest, quote(given), " is not a package of ",
       is_pypi ? "PyPI; write one like rich, rich==13.9.4 or 'pandas[excel]>=2'"
               : "npm; write one like lodash, lodash@4.17.21 or @scope/name@^1",
       ", with no option, path or URL",
       is_pypi && given.find('@') != std::string::npos ? "; for one of npm, choose the language js"
                                                       : "",
       given.ends_with(".txt") ? "; give a file with -r" : "");
}

}  // namespace cloche
