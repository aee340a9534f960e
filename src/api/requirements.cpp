#include "api/requirements.h"

#include <algorithm>
#include <boost/json/parse.hpp>

#include "base/error.h"

namespace cloche {
namespace {

std::vector<std::string> dependencies_in(std::string_view file, std::string_view label) {
  std::vector<std::string> packages;
  bool has_overrides = false;
  try {
    const boost::json::value manifest = boost::json::parse(file);
    has_overrides = manifest.as_object().contains("overrides");
    for (const char* section : {"dependencies", "devDependencies"}) {
      if (!manifest.as_object().contains(section)) continue;
      for (const auto& entry : manifest.at(section).as_object()) {
        packages.push_back(
            cat(std::string_view(entry.key()), '@', std::string_view(entry.value().as_string())));
      }
    }
  } catch (const std::exception&) {
    fail(Fault::InvalidRequest, label, " is not a valid package.json; give its dependencies like ",
         R"({"dependencies": {"lodash": "^4"}})");
  }
  if (has_overrides)
    fail(Fault::InvalidRequest, label, " has overrides, which Cloche cannot follow; take them out");
  return packages;
}

}  // namespace

std::vector<std::string> packages_in(std::string_view file, std::string_view label) {
  file = without_bom(file);
  if (trim(file).starts_with('{')) return dependencies_in(file, label);
  std::vector<std::string> packages;
  std::string joined;
  size_t number = 0;
  const char line_end = file.find('\n') == std::string_view::npos ? '\r' : '\n';
  for (const auto raw : split(file, line_end)) {
    ++number;
    std::string line(raw);
    std::ranges::replace(line, '\t', ' ');
    joined += trim(std::string_view(line).substr(0, (' ' + line).find(" #")));
    if (joined.ends_with('\\')) {
      joined.back() = ' ';
      continue;
    }
    if ((' ' + joined).find(" -") != std::string::npos) {
      fail(Fault::InvalidRequest, label, ", line ", number, ": ", quote(joined),
           " has an option of pip's, such as -r or --hash; list packages alone, one to a line");
    }
    if (!trim(joined).empty()) packages.emplace_back(trim(joined));
    joined.clear();
  }
  if (!trim(joined).empty()) packages.emplace_back(trim(joined));
  return packages;
}

}  // namespace cloche
