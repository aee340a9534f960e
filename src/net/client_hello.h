// Finds the server name in the first message of a TLS client (RFC 8446, 4.1.2).
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace cloche::net {

// `records` are the connection's first bytes. Nothing if more are needed; "" if the message is
// malformed, or does not have exactly one name.
std::optional<std::string> server_name_in(std::string_view records);

}  // namespace cloche::net
