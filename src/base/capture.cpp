#include "base/capture.h"

#include "base/text.h"

namespace cloche {
namespace {

constexpr size_t kMarkerRoom = 64;
constexpr size_t kSlack = 3;  // The rest of a character that the cut would split.

}  // namespace

Capture::Capture(size_t limit)
    : limit_(limit), half_((limit >= 2 * kMarkerRoom ? limit - kMarkerRoom : limit) / 2) {}

void Capture::append(std::string_view bytes) {
  total_ += bytes.size();
  kept_ += bytes;
  const size_t needed = half_ + kSlack;
  if (is_cut() && kept_.size() > 3 * needed) kept_.erase(needed, kept_.size() - (2 * needed));
}

std::string Capture::bytes() const {
  if (!is_cut()) return kept_;
  const size_t head = character_start(kept_, half_);
  size_t tail = kept_.size() - half_;
  while (character_start(kept_, tail) != tail) ++tail;
  const uint64_t cut = total_ - head - (kept_.size() - tail);
  return cat(kept_.substr(0, head), "\n[... ", cut, " bytes cut ...]\n", kept_.substr(tail));
}

size_t Capture::guaranteed_head_size() const { return half_ - std::min(half_, kSlack); }

}  // namespace cloche
