// Builds the JSON Schemas of the OpenAPI document.
#pragma once

#include <boost/json/object.hpp>
#include <vector>

#include "api/json/values.h"

namespace cloche {

// Its methods return a changed copy.
class Schema {
 public:
  using Properties = std::vector<std::pair<std::string_view, Schema>>;

  // A schema that accepts any value.
  Schema() = default;
  static Schema string() { return of_type("string"); }
  static Schema integer() { return of_type("integer"); }
  static Schema number() { return of_type("number"); }
  static Schema boolean() { return of_type("boolean"); }
  static Schema null() { return of_type("null"); }
  static Schema any_object() { return of_type("object"); }
  static Schema base64();
  // What `bytes_to_json` writes.
  static Schema bytes();
  static Schema list(const Schema& item);
  static Schema map(const Schema& value);
  // It has no other properties, and all of these that are not `optional`.
  static Schema object(const Properties& properties);
  static Schema one_of(const std::vector<Schema>& alternatives);
  template <class Names = std::initializer_list<std::string_view>>
  static Schema among(const Names& names) {
    return Schema().with("enum", array_of(names));
  }

  [[nodiscard]] Schema with(std::string_view keyword, boost::json::value value) const;
  [[nodiscard]] Schema described(std::string_view text) const {
    return with("description", boost::json::string(text));
  }
  [[nodiscard]] Schema by_default(const boost::json::value& value) const {
    return with("default", value);
  }
  [[nodiscard]] Schema at_least(double least) const { return with("minimum", least); }
  [[nodiscard]] Schema between(double least, double most) const {
    return at_least(least).with("maximum", most);
  }
  [[nodiscard]] Schema or_null() const;
  // Marks the schema as an optional property of an object.
  [[nodiscard]] Schema optional() const;
  // A reference to this schema, which is stored under `name` among the document's components.
  [[nodiscard]] Schema named(const std::string& name) const;

  [[nodiscard]] bool is_optional() const { return is_optional_; }
  // Adds the named schemas that it refers to to `components`.
  boost::json::object render(boost::json::object& components) const;

 private:
  static Schema of_type(std::string_view type) {
    return Schema().with("type", boost::json::string(type));
  }

  boost::json::object json_, components_;
  bool is_optional_ = false;
};

}  // namespace cloche
