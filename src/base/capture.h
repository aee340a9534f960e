// Keeps a stream's head and tail in bounded memory.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace cloche {

class Capture {
 public:
  explicit Capture(size_t limit = 0);

  void append(std::string_view bytes);

  // All of the stream if it fits the limit. Otherwise its head, a marker and its tail, cut between
  // characters. The marker counts towards any limit of 128 bytes or more.
  [[nodiscard]] std::string bytes() const;
  [[nodiscard]] uint64_t total() const { return total_; }
  [[nodiscard]] bool is_cut() const { return total_ > limit_; }
  // This much of the stream's start is in `bytes`, however long the stream gets.
  [[nodiscard]] size_t certain_head() const;

 private:
  size_t limit_;
  size_t half_;  // The size of the head, and of the tail.
  uint64_t total_ = 0;
  std::string kept_;  // Up to the limit whole; from then on the head, and at least the tail.
};

}  // namespace cloche
