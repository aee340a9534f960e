// The HOST:PORT of a URL or of a Host header.
#pragma once

#include <string>
#include <string_view>

namespace cloche {

// In lower case, and without the brackets of an IPv6 address.
std::string host_in(std::string_view authority);
// Judges the text alone: nothing is resolved.
bool is_loopback_host(const std::string& host);
std::string authority_of(std::string_view host, std::string_view port);

}  // namespace cloche
