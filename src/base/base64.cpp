#include "base/base64.h"

#include <openssl/evp.h>

namespace cloche {
namespace {

std::string convert(int (*function)(unsigned char*, const unsigned char*, int),
                    std::string_view input, size_t room) {
  std::string output(room, '\0');
  const int size = function(reinterpret_cast<unsigned char*>(output.data()),
                            reinterpret_cast<const unsigned char*>(input.data()),
                            static_cast<int>(input.size()));
  output.resize(std::max(size, 0));
  return output;
}

}  // namespace

std::string to_base64(std::string_view bytes) {
  return convert(EVP_EncodeBlock, bytes, ((bytes.size() + 2) / 3 * 4) + 1);
}

std::optional<std::string> from_base64(std::string_view text) {
  std::string plain(text);
  std::erase_if(plain, [](char c) { return c == '\n' || c == '\r'; });
  const size_t padding = plain.size() - std::min(plain.find('='), plain.size());
  if (plain.size() % 4 != 0 || padding > 2 || (padding > 0 && !plain.ends_with('='))) {
    return std::nullopt;
  }
  // OpenSSL decodes the padding as zeros.
  std::string bytes = convert(EVP_DecodeBlock, plain, plain.size() / 4 * 3);
  if (bytes.size() != plain.size() / 4 * 3) return std::nullopt;
  bytes.resize(bytes.size() - padding);
  return bytes;
}

}  // namespace cloche
