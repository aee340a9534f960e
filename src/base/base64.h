#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace cloche {

std::string to_base64(std::string_view bytes);
// It accepts line breaks, as the `base64` command writes them.
std::optional<std::string> from_base64(std::string_view text);

}  // namespace cloche
