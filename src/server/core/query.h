// The parameters in a request's target.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cloche::server {

// Everything here throws InvalidRequest.
class Query {
 public:
  Query(std::string_view target, const std::vector<std::string_view>& known);

  [[nodiscard]] std::optional<std::string> text(const std::string& name) const;
  [[nodiscard]] bool flag(const std::string& name, bool otherwise) const;
  [[nodiscard]] size_t count(const std::string& name, size_t otherwise) const;

 private:
  std::map<std::string, std::string> values_;
};

}  // namespace cloche::server
