#include "image/reference.h"

#include <algorithm>

#include "base/error.h"

namespace cloche::image {

std::string full_reference(std::string_view reference) {
  constexpr size_t kLongest = 400;
  std::string name(reference.substr(kReferencePrefix.size()));
  const auto parts = split(name, '/');
  const auto is_part = [](std::string_view part) {
    return !part.empty() && is_made_of(part.substr(0, 1), "") && is_made_of(part, "._-:@");
  };
  // Such a name would be taken for a recipe's.
  if (name.size() > kLongest || !std::ranges::all_of(parts, is_part) || name.ends_with(".toml")) {
    fail(Fault::InvalidRequest, quote(reference),
         " is not an image's name; write it like docker://python:3.12-slim");
  }
  const bool has_tag = parts.back().find(':') != std::string_view::npos;
  const bool has_host =
      parts.size() > 1 &&
      (parts[0] == "localhost" || parts[0].find_first_of(".:") != std::string_view::npos);
  if (!has_host) name = "docker.io/" + name;
  if (name.starts_with("docker.io/") && std::ranges::count(name, '/') == 1)
    name.insert(name.find('/'), "/library");
  return has_tag ? name : name + ":latest";
}

}  // namespace cloche::image
