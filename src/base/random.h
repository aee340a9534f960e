#pragma once

#include <sys/random.h>

#include <string>

#include "base/error.h"

namespace cloche {

// Fit for secrets. Up to 256, for which the kernel never gives fewer.
inline std::string random_bytes(size_t count) {
  std::string bytes(count, '\0');
  check(getrandom(bytes.data(), bytes.size(), 0), "get random bytes");
  return bytes;
}

}  // namespace cloche
