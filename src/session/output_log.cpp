#include "session/output_log.h"

#include <algorithm>

#include "base/error.h"

namespace cloche {
namespace {

constexpr size_t kMostHolds = 64;

size_t index_of(wire::Stdio stdio) { return stdio == wire::Stdio::Out ? 0 : 1; }

}  // namespace

Clock::time_point OutputLog::has_room_at(wire::Stdio stdio, size_t size) const {
  const size_t stream = index_of(stdio);
  Clock::time_point time;
  for (const Hold& hold : holds_) {
    if (end_.at(stream) + size - hold.position.at(stream) > kCapacity) time = hold.until;
  }
  return time;
}

void OutputLog::append(wire::Stdio stdio, std::string_view bytes) {
  std::string& kept = kept_.at(index_of(stdio));
  // Dropping a quarter at a time keeps small appends cheap.
  if (kept.size() + bytes.size() > kCapacity + (kCapacity / 4))
    kept.erase(0, kept.size() + bytes.size() - kCapacity);
  kept += bytes;
  end_.at(index_of(stdio)) += bytes.size();
}

std::array<OutputLog::Piece, 2> OutputLog::read(Position from, Clock::time_point now) {
  if (from[0] > end_[0] || from[1] > end_[1])
    refuse("since lies past the command's output; give the position from an earlier read");
  const auto own = std::ranges::find(holds_, from, &Hold::position);
  if (own != holds_.end()) holds_.erase(own);
  if (holds_.size() == kMostHolds) holds_.erase(holds_.begin());
  holds_.push_back({end_, now + kPatience});

  const auto piece = [&](size_t stream) {
    const std::string& kept = kept_.at(stream);
    const uint64_t size = end_.at(stream) - from.at(stream);
    return Piece{kept.substr(kept.size() - std::min<uint64_t>(size, kept.size())), size};
  };
  return {piece(0), piece(1)};
}

}  // namespace cloche
