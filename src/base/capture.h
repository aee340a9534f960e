// Keeps a stream's head and tail in bounded memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>

namespace cloche {

class Capture {
 public:
  Capture() : Capture(0) {}
  explicit Capture(size_t limit);
  static auto fields(auto& self) {
    return std::tie(self.limit_, self.half_, self.total_, self.kept_);
  }

  void append(std::string_view bytes);

  // All of the stream if it fits the limit. Otherwise its head, a marker and its tail, cut between
  // characters. The marker counts towards any limit of 128 bytes or more.
  [[nodiscard]] std::string bytes() const;
  // The end of what is kept, up to `size` bytes of it.
  [[nodiscard]] std::string_view tail(size_t size) const {
    return std::string_view(kept_).substr(kept_.size() - std::min(size, kept_.size()));
  }
  [[nodiscard]] uint64_t total() const { return total_; }
  [[nodiscard]] bool is_cut() const { return total_ > limit_; }
  // The number of leading bytes that `bytes` always includes, however long the stream gets.
  [[nodiscard]] size_t guaranteed_head_size() const;

 private:
  size_t limit_;
  size_t half_;  // The size of the head, and of the tail.
  uint64_t total_ = 0;
  std::string kept_;  // Everything up to the limit; after that, the head and at least the tail.
};

}  // namespace cloche
