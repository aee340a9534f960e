#include "api/json/values.h"

#include <boost/json/serialize.hpp>
#include <cmath>

#include "api/json/exact.h"
#include "base/base64.h"
#include "base/text.h"

namespace cloche {
namespace {

namespace json = boost::json;

// NOLINTNEXTLINE(misc-no-recursion): the parser bounds the depth.
void append_text(const json::value& value, std::string& text) {
  std::string_view separator;
  if (const double* number = value.if_double()) {
    text += std::isfinite(*number) ? cat(*number) : "null";
  } else if (const auto exact = exact_number_in(value)) {
    text += *exact;
  } else if (const auto* array = value.if_array()) {
    text += '[';
    for (const auto& item : *array) append_text(item, text += std::exchange(separator, ","));
    text += ']';
  } else if (const auto* object = value.if_object()) {
    text += '{';
    for (const auto& item : *object) {
      text += cat(std::exchange(separator, ","), json::serialize(item.key()), ':');
      append_text(item.value(), text);
    }
    text += '}';
  } else {
    text += json::serialize(value);
  }
}

}  // namespace

json::value bytes_to_json(std::string_view bytes) {
  // An escape takes six bytes, so data with many control characters is not treated as text.
  const auto is_escaped = [](uint8_t c) { return c < ' ' && c != '\n' && c != '\r' && c != '\t'; };
  const size_t escapes = std::ranges::count_if(bytes, is_escaped);
  if (escapes <= 16 + (bytes.size() / 8) && is_utf8(bytes)) return json::string(bytes);
  json::object object;
  object["base64"] = to_base64(bytes);
  return object;
}

std::optional<std::string> bytes_from_json(const json::value& value) {
  if (const auto* text = value.if_string()) return std::string(*text);
  const auto* object = value.if_object();
  const auto* coded =
      object != nullptr && object->size() == 1 ? object->if_contains("base64") : nullptr;
  return coded != nullptr && coded->is_string() ? from_base64(coded->get_string()) : std::nullopt;
}

std::string to_text(const json::value& value) {
  std::string text;
  append_text(value, text);
  return text;
}

}  // namespace cloche
