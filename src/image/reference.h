// The name of an image in a container registry, such as docker://python:3.12-slim.
#pragma once

#include <string>
#include <string_view>

namespace cloche::image {

inline constexpr std::string_view kReferencePrefix = "docker://";

inline bool is_reference(std::string_view name) { return name.starts_with(kReferencePrefix); }

// The whole name, as Docker completes it: docker.io/library/python:3.12-slim. Throws
// InvalidRequest.
std::string full_reference(std::string_view reference);

}  // namespace cloche::image
