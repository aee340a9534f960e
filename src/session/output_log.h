// The latest output of a background command, which each reader reads from its own position.
#pragma once

#include <array>
#include <string>
#include <tuple>
#include <vector>

#include "base/clock.h"
#include "base/text.h"
#include "wire/messages.h"

namespace cloche {

// The log does not know its readers. It keeps what follows each position that it has given out,
// until that position is read from, or has waited for kPatience.
class OutputLog {
 public:
  static constexpr size_t kCapacity = kMiB;  // For each stream.
  static constexpr Duration kPatience = 5s;

  // How many bytes of stdout, and of stderr, lie before it.
  using Position = std::array<uint64_t, 2>;
  struct Piece {
    std::string bytes;
    uint64_t size = 0;  // With the bytes before these that the log no longer has.
  };

  static auto fields(auto& self) { return std::tie(self.kept_, self.end_); }

  // When `size` more bytes may be appended without a reader missing any. It may be in the past.
  [[nodiscard]] Clock::time_point has_room_at(wire::Stdio stdio, size_t size) const;
  void append(wire::Stdio stdio, std::string_view bytes);

  // Returns all that follows `from`. Throws InvalidRequest if that lies past the end.
  std::array<Piece, 2> read(Position from, Clock::time_point now);
  [[nodiscard]] Position end() const { return end_; }
  [[nodiscard]] uint64_t bytes_held() const { return kept_[0].size() + kept_[1].size(); }

 private:
  struct Hold {
    Position position;
    Clock::time_point until;
  };

  std::array<std::string, 2> kept_;
  Position end_{};
  std::vector<Hold> holds_;  // Oldest first.
};

}  // namespace cloche
