// Reference parsers to compare ours with: OpenSSL's and Beast's.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cloche::fuzz {

// The first message of a real client.
std::string hello_to(const char* name);
// The name that a real server sees in it; "" if none.
std::string name_seen_by_server(std::string_view records);
// The Host of each request whose head a real server reads from these bytes.
std::vector<std::string> hosts_seen_by_server(std::string_view bytes);

}  // namespace cloche::fuzz
