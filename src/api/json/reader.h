// Reads the fields of untrusted JSON, with errors that name the field and what it should be.
#pragma once

#include <cmath>
#include <functional>
#include <map>

#include "api/json/values.h"
#include "api/names.h"

namespace cloche {

inline constexpr std::string_view kExampleRequest =
    R"json(an object such as {"code": "print(1)"})json";

// A value with the name by which messages call it.
struct Field {
  std::string name;
  const boost::json::value& value;

  [[noreturn]] void expected(std::string_view wanted) const {
    constexpr auto kKinds =
        std::to_array<std::string_view>({"null", "true or false", "a number", "a number",
                                         "a number", "a string", "a list", "an object"});
    refuse(name, " is ",
           value.is_number() ? to_text(value) : kKinds.at(static_cast<size_t>(value.kind())),
           "; it must be ", wanted);
  }

  [[nodiscard]] std::string text() const {
    if (!value.is_string()) expected("a string");
    return std::string(value.get_string());
  }
  [[nodiscard]] std::string bytes() const {
    auto bytes = bytes_from_json(value);
    if (!bytes) expected(R"(a string, or {"base64": "..."} with valid base64)");
    return std::move(*bytes);
  }
  [[nodiscard]] bool flag() const {
    if (!value.is_bool()) expected("true or false");
    return value.get_bool();
  }
  [[nodiscard]] double number() const {
    if (!value.is_number()) expected("a number");
    return value.to_number<double>();
  }
  [[nodiscard]] int64_t whole() const {
    const double wide = number();
    if (wide != std::floor(wide) || std::abs(wide) > 1e15)
      expected("a whole number of sensible size");
    return static_cast<int64_t>(wide);
  }
  [[nodiscard]] std::vector<std::string> texts() const {
    if (!value.is_array()) expected("a list of strings");
    std::vector<std::string> items;
    for (const auto& item : value.get_array()) {
      items.push_back(Field{cat(name, '[', items.size(), ']'), item}.text());
    }
    return items;
  }
  [[nodiscard]] std::map<std::string, std::string> text_map() const {
    std::map<std::string, std::string> items;
    each([&](const std::string& key, const Field& item) { items[key] = item.text(); });
    return items;
  }
  template <class Visit>
  void each(Visit visit) const {
    if (!value.is_object()) expected("an object");
    for (const auto& member : value.get_object()) {
      const std::string key(member.key());
      visit(key, Field{cat(name, '[', quote(key), ']'), member.value()});
    }
  }
};

using FieldReaders = std::vector<std::pair<std::string_view, std::function<void(const Field&)>>>;

// Skips the fields that are null, and refuses a field that has no reader.
void read_fields(const boost::json::object& object, const FieldReaders& readers);
// The same, for an object inside another.
void read_nested(const Field& field, const FieldReaders& readers);
[[noreturn]] void refuse_unknown_field(std::string_view name,
                                       const std::vector<std::string_view>& known);

// Parses untrusted JSON, in memory that is proportional to its size. Throws InvalidRequest.
boost::json::object parse_object(std::string_view text);

}  // namespace cloche
