// The header by which a request joins its caller's trace: https://www.w3.org/TR/trace-context/
#pragma once

#include "base/text.h"

namespace cloche::http {

// The value if it has the form of version 00. Otherwise "", since the standard says to ignore it.
inline std::string checked_traceparent(std::string_view value) {
  const auto is_hex = [](std::string_view part, size_t size) {
    return part.size() == size && part.find_first_not_of("0123456789abcdef") == std::string::npos;
  };
  const auto is_id = [&](std::string_view part, size_t size) {
    return is_hex(part, size) && part.find_first_not_of('0') != std::string::npos;
  };
  const auto parts = split(value, '-');
  const bool is_valid = parts.size() == 4 && parts[0] == "00" && is_id(parts[1], 32) &&
                        is_id(parts[2], 16) && is_hex(parts[3], 2);
  return std::string(is_valid ? value : "");
}

}  // namespace cloche::http
