// What a server shares out among its callers.
#pragma once

#include <cstdint>

namespace cloche {

struct Resources {
  int64_t millicpus = 0;
  int64_t memory_mb = 0;
  int64_t disk_mb = 0;

  Resources& operator+=(const Resources& more) {
    return *this = {millicpus + more.millicpus, memory_mb + more.memory_mb, disk_mb + more.disk_mb};
  }
  Resources& operator-=(const Resources& less) {
    return *this = {millicpus - less.millicpus, memory_mb - less.memory_mb, disk_mb - less.disk_mb};
  }
};

// How much more of something a caller may take, when others must find some too. Nobody holds more
// than three times what is left, so one caller stops at three quarters, and several leave some for
// the next. Switches share their buffers by this rule, as Choudhury and Hahne's dynamic threshold.
constexpr int64_t fair_share(int64_t held, int64_t free) { return ((3 * free) - held) / 4; }

}  // namespace cloche
