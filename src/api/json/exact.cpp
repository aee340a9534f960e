#include "api/json/exact.h"

#include <boost/json/basic_parser_impl.hpp>
#include <boost/json/value_stack.hpp>

#include "base/text.h"

namespace cloche {
namespace {

namespace json = boost::json;

// An exact number is a string of this byte, which UTF-8 never has, and then the number's text.
constexpr char kExactNumber = '\xff';

// Boost's parser calls these, and fixes their names and parameters.
// NOLINTBEGIN(readability-identifier-naming,readability-named-parameter)
struct Builder {
  using Code = boost::system::error_code;
  using Text = json::string_view;

  static constexpr size_t max_object_size = json::object::max_size();
  static constexpr size_t max_array_size = json::array::max_size();
  static constexpr size_t max_key_size = json::string::max_size();
  static constexpr size_t max_string_size = json::string::max_size();

  static bool on_document_begin(Code&) { return true; }
  static bool on_document_end(Code&) { return true; }
  static bool on_object_begin(Code&) { return true; }
  static bool on_array_begin(Code&) { return true; }
  static bool on_comment_part(Text, Code&) { return true; }
  static bool on_comment(Text, Code&) { return true; }
  bool on_object_end(size_t size, Code&) { return stack.push_object(size), true; }
  bool on_array_end(size_t size, Code&) { return stack.push_array(size), true; }
  bool on_key_part(Text text, size_t, Code&) { return stack.push_chars(text), true; }
  bool on_key(Text text, size_t, Code&) { return stack.push_key(text), true; }
  bool on_string_part(Text text, size_t, Code&) { return stack.push_chars(text), true; }
  bool on_string(Text text, size_t, Code&) { return stack.push_string(text), true; }
  bool on_bool(bool flag, Code&) { return stack.push_bool(flag), true; }
  bool on_null(Code&) { return stack.push_null(), true; }
  bool on_int64(int64_t number, Text, Code&) { return stack.push_int64(number), true; }
  bool on_uint64(uint64_t number, Text, Code&) { return stack.push_uint64(number), true; }
  // The parser gets all of the text at once, so no number comes in parts.
  static bool on_number_part(Text, Code&) { return true; }

  bool on_double(double /*approximately*/, Text given, Code&) {
    const std::string_view text = given;
    if (const auto number = parse_number<double>(text); number && cat(*number) == text) {
      stack.push_double(*number);
    } else {
      stack.push_string(cat(kExactNumber, text));
    }
    return true;
  }

  json::value_stack stack;
};
// NOLINTEND(readability-identifier-naming,readability-named-parameter)

}  // namespace

json::value parse_exactly(std::string_view text, size_t max_depth) {
  json::parse_options options;
  options.max_depth = max_depth;
  json::basic_parser<Builder> parser(options);
  json::value_stack& stack = parser.handler().stack;
  stack.reset();
  boost::system::error_code malformed;
  const size_t used = parser.write_some(false, text.data(), text.size(), malformed);
  return malformed || used < text.size() ? nullptr : stack.release();
}

std::optional<std::string_view> exact_number_in(const json::value& value) {
  const json::string* text = value.if_string();
  if (text == nullptr || !text->starts_with(kExactNumber)) return std::nullopt;
  const std::string_view number = text->subview(1);
  if (number.find_first_not_of("0123456789+-.eE") != std::string_view::npos) return std::nullopt;
  return number;
}

}  // namespace cloche
