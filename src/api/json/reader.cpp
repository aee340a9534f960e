#include "api/json/reader.h"

#include <boost/json/parser.hpp>

namespace cloche {
namespace {

namespace json = boost::json;

constexpr size_t kDeepest = 8;
constexpr size_t kMostValues = 250'000;

// A value takes a dozen times more memory than its shortest text, so their number is capped too.
void check_value_count(std::string_view text) {
  size_t count = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size() && text.size() > kMostValues; ++at) {
    if (text[at] == '\\') {
      ++at;
    } else if (text[at] == '"') {
      in_string = !in_string;
    } else if (text[at] == ',' && !in_string && ++count > kMostValues) {
      refuse("the request has more than ", kMostValues, " values; send many files as one archive");
    }
  }
}

}  // namespace

void read_nested(const Field& field, const FieldReaders& readers) {
  if (!field.value.is_object()) field.expected("an object");
  read_fields(field.value.get_object(), readers);
}

void refuse_unknown_field(std::string_view name, const std::vector<std::string_view>& known) {
  refuse("unknown field ", quote(name), "; ", known.empty() ? "send {}" : "the fields are ",
         join(known, ", "));
}

void read_fields(const json::object& object, const FieldReaders& readers) {
  for (const auto& member : object) {
    const std::string name(member.key());
    const auto reader = std::ranges::find(readers, name, &FieldReaders::value_type::first);
    if (reader == readers.end()) {
      std::vector<std::string_view> known;
      for (const auto& each : readers) known.push_back(each.first);
      refuse_unknown_field(name, known);
    }
    if (!member.value().is_null()) reader->second(Field{name, member.value()});
  }
}

json::object parse_object(std::string_view text) {
  text = without_bom(text);
  check_value_count(text);
  json::parse_options options;
  options.max_depth = kDeepest;
  json::parser parser({}, options);
  boost::system::error_code error;
  const size_t read = parser.write(text, error);
  if (error == json::error::too_deep) {
    refuse("the request is nested more than ", kDeepest, " deep; see /openapi.json for its form");
  }
  if (error && !is_utf8(text)) refuse("the request is not UTF-8; send it as UTF-8");
  if (error) {
    refuse("the request is not valid JSON (", error.message(), " at byte ", read, "); send ",
           kExampleRequest);
  }
  json::value value = parser.release();
  if (!value.is_object()) Field{"the request", value}.expected(kExampleRequest);
  return std::move(value.get_object());
}

}  // namespace cloche
