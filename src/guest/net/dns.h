// As much of DNS (RFC 1035) as it takes to give each name one IPv4 address.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace cloche::guest {

struct Query {
  // Nothing unless the packet holds one well-formed question.
  static std::optional<Query> parse(std::string_view packet);

  // With no address, the name exists but has no record of the type.
  [[nodiscard]] std::string answer(std::optional<uint32_t> address) const;
  [[nodiscard]] std::string no_such_name() const;

  std::string name;  // In lower case, without a final dot.
  bool wants_ipv4 = false;
  std::string packet;  // Up to the end of the question.
};

}  // namespace cloche::guest
