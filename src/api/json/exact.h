// Parses JSON that is passed on, so that its numbers come out of `to_text` as they went in.
#pragma once

#include <boost/json/value.hpp>
#include <optional>

namespace cloche {

inline constexpr size_t kDeepestDisplay = 32;

// Null if the text is malformed, or too deep. A number that a double would change, such
// as 1.0 or an integer of 30 digits, becomes a value that only `exact_number_in` understands.
boost::json::value parse_exactly(std::string_view text, size_t max_depth = kDeepestDisplay);

std::optional<std::string_view> exact_number_in(const boost::json::value& value);

}  // namespace cloche
