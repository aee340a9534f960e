#include "base/hash.h"

#include <openssl/evp.h>

#include <array>
#include <boost/algorithm/hex.hpp>
#include <memory>

#include "base/error.h"
#include "base/fd.h"

namespace cloche {
namespace {

class Sha256 {
 public:
  Sha256() {
    if (!context_ || EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) != 1) {
      fail(Fault::HostFailure, "OpenSSL offers no SHA-256; check its configuration");
    }
  }
  void add(std::string_view bytes) { EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()); }
  std::string finish() {
    std::array<unsigned char, 32> digest{};
    EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr);
    std::string text;
    boost::algorithm::hex_lower(digest, std::back_inserter(text));
    return text;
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

}  // namespace cloche
