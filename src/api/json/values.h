// How bytes and numbers are written in the API's JSON.
#pragma once

#include <boost/json/object.hpp>
#include <optional>

#include "base/text.h"

namespace cloche {

template <class Range>
boost::json::array array_of(const Range& items) {
  return boost::json::array(items.begin(), items.end());
}

template <class Pairs>
boost::json::object object_of(const Pairs& pairs) {
  boost::json::object object;
  for (const auto& [name, value] : pairs) object[name] = value;
  return object;
}

inline boost::json::value text_or_null(std::string_view text) {
  return text.empty() ? boost::json::value() : boost::json::value(to_utf8(text));
}

// Bytes are a string if they are text, or else {"base64": ...}.
boost::json::value bytes_to_json(std::string_view bytes);
std::optional<std::string> bytes_from_json(const boost::json::value& value);

// Boost's serialiser writes 1.5 as 1.5E0. This writes numbers as people do.
std::string to_text(const boost::json::value& value);

}  // namespace cloche
