// The JSON forms of the public contract.
#pragma once

#include <boost/json/object.hpp>

#include "base/error.h"
#include "engine/result.h"

namespace cloche {

boost::json::object to_json(const Result& result, bool with_output = true);
boost::json::array to_json(const std::vector<net::PortMapping>& ports);
boost::json::value to_json(State state);
boost::json::object to_json(const Isolation& isolation);
boost::json::object to_json(const Error& error);

template <class Pairs>
boost::json::object object_of(const Pairs& pairs) {
  boost::json::object object;
  for (const auto& [name, value] : pairs) object[name] = value;
  return object;
}

// Bytes are a string if they are text, or else {"base64": ...}.
boost::json::value bytes_to_json(std::string_view bytes);
std::optional<std::string> bytes_from_json(const boost::json::value& value);

// Boost's serialiser writes 1.5 as 1.5E0. This writes numbers as people do.
std::string to_text(const boost::json::value& value);

}  // namespace cloche
