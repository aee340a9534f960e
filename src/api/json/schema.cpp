#include "api/json/schema.h"

namespace cloche {

namespace json = boost::json;

Schema Schema::base64() {
  const char* pattern = "^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$";
  return string().with("pattern", pattern).named("Base64");
}

Schema Schema::bytes() {
  return one_of({string(), object({{"base64", base64()}})})
      .described("A string if the bytes are text, and otherwise base64.")
      .named("Bytes");
}

Schema Schema::list(const Schema& item) {
  Schema schema = of_type("array");
  schema.json_["items"] = item.render(schema.components_);
  return schema;
}

Schema Schema::map(const Schema& value) {
  Schema schema = any_object();
  schema.json_["additionalProperties"] = value.render(schema.components_);
  return schema;
}

Schema Schema::object(const Properties& properties) {
  Schema schema = any_object().with("additionalProperties", false);
  json::object rendered;
  json::array required;
  for (const auto& [name, property] : properties) {
    rendered[name] = property.render(schema.components_);
    if (!property.is_optional_) required.emplace_back(name);
  }
  schema.json_["properties"] = std::move(rendered);
  if (!required.empty()) schema.json_["required"] = std::move(required);
  return schema;
}

Schema Schema::one_of(const std::vector<Schema>& alternatives) {
  Schema schema;
  json::array& all = schema.json_["oneOf"].emplace_array();
  for (const Schema& each : alternatives) all.emplace_back(each.render(schema.components_));
  return schema;
}

Schema Schema::with(std::string_view keyword, json::value value) const {
  Schema changed = *this;
  changed.json_[keyword] = std::move(value);
  return changed;
}

Schema Schema::or_null() const {
  if (const auto* type = json_.if_contains("type")) return with("type", json::array{*type, "null"});
  if (!json_.contains("enum")) return one_of({*this, null()});
  Schema changed = *this;
  changed.json_["enum"].as_array().emplace_back(nullptr);
  return changed;
}

Schema Schema::optional() const {
  Schema changed = *this;
  changed.is_optional_ = true;
  return changed;
}

Schema Schema::named(const std::string& name) const {
  Schema reference = Schema().with("$ref", json::string("#/components/schemas/" + name));
  json::object definition = render(reference.components_);
  reference.components_[name] = std::move(definition);
  return reference;
}

json::object Schema::render(json::object& components) const {
  components.insert(components_.begin(), components_.end());
  return json_;
}

}  // namespace cloche
