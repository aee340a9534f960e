// Reads text files in the encodings that editors save.
#pragma once

#include <string>
#include <string_view>

#include "base/error.h"
#include "base/fd.h"

namespace cloche {

// Reads to the end, drops a byte-order mark, and converts UTF-16 and UTF-32 to UTF-8. Binary data,
// or more than `limit` bytes, is refused with a `fault` that calls the input `label`.
std::string read_text(int fd, std::string_view label, size_t limit, Fault fault);

// The same for a path, which may also name a pipe.
std::string read_text_file(const fs::path& path, size_t limit, Fault fault);

// For a file that is too large to read whole.
Fd open_text_file(const fs::path& path, Fault fault);

std::string without_carriage_returns(std::string_view text);

}  // namespace cloche
