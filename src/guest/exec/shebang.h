// The interpreter that shell code asks for in its first line.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cloche::guest {

// The interpreter and its one optional argument, as Linux reads them. Empty if the code has no
// shebang, or asks for bash with no options, which is what runs it anyway.
std::vector<std::string> shebang_of(std::string_view code);

}  // namespace cloche::guest
