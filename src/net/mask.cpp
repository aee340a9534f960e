#include "net/mask.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/text.h"

namespace cloche::net {
namespace {

bool is_control(uint8_t byte) { return byte < ' '; }

// Nothing until the header is complete (RFC 6455, 5.2).
std::optional<uint64_t> payload_size(std::string_view header) {
  if (header.size() < 2) return std::nullopt;
  const auto second = static_cast<uint8_t>(header[1]);
  const uint8_t short_size = second & 0x7fU;
  const size_t width = short_size < 126 ? 0 : 2 + (6 * (short_size - 126));
  if (header.size() < 2 + width + (second > 0x7f ? 4 : 0)) return std::nullopt;
  return width == 0 ? short_size : big_endian(header.substr(2, width));
}

}  // namespace

size_t Mask::Search::after(size_t size, char next) const {
  while (size > 0 && (size == value.size() || value[size] != next)) size = fallback[size];
  return value[size] == next ? size + 1 : 0;
}

void Mask::add(std::string value) {
  std::ranges::replace_if(value, is_control, '\n');
  for (const std::string_view line : split(value, '\n')) {
    if (line.empty() || std::ranges::count(searches_, line, &Search::value) > 0) continue;
    Search& search = searches_.emplace_back(Search{std::string(line), {0, 0}});
    for (const char next : line.substr(1))
      search.fallback.push_back(search.after(search.fallback.back(), next));
  }
}

std::string Mask::pass(std::string_view bytes) {
  const size_t start = held_.size();
  held_ += bytes;
  size_t kept = 0;
  for (Search& search : searches_) {
    const size_t size = search.value.size();
    kept = std::max(kept, size - 1);
    for (size_t at = 0, masked_until = 0; at < bytes.size(); ++at) {
      search.matched = search.after(search.matched, bytes[at]);
      if (search.matched < size) continue;
      const size_t end = start + at + 1;
      const size_t count = std::min(size, end - std::exchange(masked_until, end));
      held_.replace(end - count, count, count, '*');
    }
  }
  const auto control = std::ranges::find_if(bytes.rbegin(), bytes.rend(), is_control);
  if (control != bytes.rend()) kept = std::min<size_t>(kept, control - bytes.rbegin());
  const size_t free = held_.size() - std::min(kept, held_.size());
  std::string released = std::exchange(held_, held_.substr(free));
  released.resize(free);
  return released;
}

std::string Mask::finish() {
  for (Search& search : searches_) search.matched = 0;
  return std::exchange(held_, {});
}

std::string Mask::whole(std::string_view text) {
  const std::string start = pass(text);
  return start + finish();
}

std::string FrameMask::pass(std::string_view bytes) {
  std::string released;
  while (!bytes.empty()) {
    const size_t size = payload_left_ > 0 ? std::min<uint64_t>(payload_left_, bytes.size()) : 1;
    const std::string_view piece = bytes.substr(0, size);
    bytes.remove_prefix(size);
    if (payload_left_ > 0) {
      released += mask_.pass(piece);
      payload_left_ -= size;
      if (payload_left_ == 0) released += mask_.finish();
    } else if (const auto payload = payload_size(header_ += piece)) {
      payload_left_ = *payload;
      released += std::exchange(header_, {});
    }
  }
  return released;
}

}  // namespace cloche::net
