#include "server/core/query.h"

#include "api/names.h"

namespace cloche::server {
namespace {

std::string unescape(std::string_view text) {
  std::string spaced(text);
  std::ranges::replace(spaced, '+', ' ');
  if (auto bytes = percent_decoded(spaced)) return std::move(*bytes);
  refuse("the parameter ", quote(text), " has a stray %; write it as %25");
}

}  // namespace

Query::Query(std::string_view target, const std::vector<std::string_view>& known) {
  const size_t mark = target.find('?');
  if (mark == std::string_view::npos) return;
  for (const auto parameter : split(target.substr(mark + 1), '&')) {
    const size_t equals = parameter.find('=');
    const std::string name(parameter.substr(0, equals));
    if (parameter.empty()) continue;
    if (std::ranges::count(known, name) == 0) {
      refuse("unknown parameter ", quote(parameter), "; ",
             known.empty() ? "this route has none" : "the parameters are ", join(known, " and "));
    }
    if (equals == std::string_view::npos)
      refuse("the parameter ", name, " has no value; write ", name, "=VALUE");
    values_[name] = unescape(parameter.substr(equals + 1));
  }
}

std::optional<std::string> Query::text(const std::string& name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? std::nullopt : std::optional(found->second);
}

bool Query::flag(const std::string& name, bool otherwise) const {
  const std::string value = text(name).value_or(otherwise ? "true" : "false");
  if (value != "true" && value != "false") {
    refuse("the parameter ", name, " is ", quote(value), "; it must be true or false");
  }
  return value == "true";
}

size_t Query::count(const std::string& name, size_t otherwise) const {
  const std::string value = text(name).value_or(cat(otherwise));
  if (const auto number = parse_number<size_t>(value)) return *number;
  refuse("the parameter ", name, " is ", quote(value), "; it must be a whole number from 0 up");
}

}  // namespace cloche::server
