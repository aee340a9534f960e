// SHA-256, as lower-case hexadecimal.
#pragma once

#include <string>
#include <string_view>

namespace cloche {

std::string digest_of(std::string_view bytes);
// Depends on the content alone, yet skips holes. So it is not what sha256sum prints.
std::string digest_of_file(int fd);

}  // namespace cloche
