#include "base/hash.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <array>
#include <boost/algorithm/hex.hpp>
#include <memory>

#include "base/error.h"
#include "base/fd.h"

namespace cloche {
namespace {

using Digest = std::array<unsigned char, 32>;

std::string in_hexadecimal(const Digest& digest) {
  std::string text;
  boost::algorithm::hex_lower(digest, std::back_inserter(text));
  return text;
}

class Sha256 {
 public:
  Sha256() {
    if (!context_ || EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) != 1) {
      fail(Fault::HostFailure, "OpenSSL offers no SHA-256; check its configuration");
    }
  }
  void add(std::string_view bytes) { EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()); }
  std::string finish() {
    Digest digest{};
    EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr);
    return in_hexadecimal(digest);
  }

 private:
  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context_{EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free};
};

}  // namespace

std::string digest_of(std::string_view bytes) {
  Sha256 hash;
  hash.add(bytes);
  return hash.finish();
}

std::string digest_of_file(int fd) {
  Sha256 content;
  Sha256 layout;
  uint64_t end = 0;
  for_each_extent(fd, [&](uint64_t offset, std::string_view bytes) {
    if (offset != end) layout.add(cat(end, '-', offset, ' '));
    content.add(bytes);
    end = offset + bytes.size();
  });
  layout.add(cat(status_of(fd).st_size, ' ', content.finish()));
  return layout.finish();
}

std::string checksum_of_file(int fd) {
  Sha256 hash;
  for (uint64_t offset = 0;;) {
    const std::string bytes = read_at(fd, offset, kMiB);
    if (bytes.empty()) return hash.finish();
    hash.add(bytes);
    offset += bytes.size();
  }
}

bool is_digest(std::string_view text) {
  return text.size() == 64 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string signature_of(std::string_view bytes, std::string_view key) {
  Digest digest{};
  if (HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
           reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data(),
           nullptr) == nullptr) {
    fail(Fault::HostFailure, "OpenSSL offers no HMAC; check its configuration");
  }
  return in_hexadecimal(digest);
}

bool is_same_secret(std::string_view given, std::string_view right) {
  return given.size() == right.size() &&
         CRYPTO_memcmp(given.data(), right.data(), right.size()) == 0;
}

}  // namespace cloche
