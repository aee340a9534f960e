// SHA-256, as lower-case hexadecimal.
#pragma once

#include <string>
#include <string_view>

namespace cloche {

std::string digest_of(std::string_view bytes);
// Depends on the content alone, yet skips holes. So it is not what sha256sum prints.
std::string digest_of_file(int fd);
// What sha256sum prints.
std::string checksum_of_file(int fd);
bool is_digest(std::string_view text);

// HMAC-SHA-256.
std::string signature_of(std::string_view bytes, std::string_view key);
// Its time tells nothing of where they differ.
bool is_same_secret(std::string_view given, std::string_view right);

}  // namespace cloche
