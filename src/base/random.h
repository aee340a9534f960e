#pragma once

#include <sys/random.h>

#include <string>

#include "base/error.h"
#include "base/hash.h"

namespace cloche {

// Fit for secrets. `count` must be at most 256, up to which getrandom never returns short.
inline std::string random_bytes(size_t count) {
  std::string bytes(count, '\0');
  check(getrandom(bytes.data(), bytes.size(), 0), "get random bytes");
  return bytes;
}

// An id that cannot be guessed.
inline std::string new_id() { return digest_of(random_bytes(32)).substr(0, 32); }

}  // namespace cloche
