// Replaces secrets in a stream with as many asterisks, however the stream is divided into pieces.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace cloche::net {

class Mask {
 public:
  // Ignores a value that is empty, or known already. Control characters divide it into several.
  void add(std::string value);
  [[nodiscard]] bool is_empty() const { return searches_.empty(); }

  // Holds back as many bytes as the longest value has, less one, but nothing up to a control
  // character, such as the end of a line. If it depended on what the values start with, a reader
  // could guess them byte by byte.
  std::string pass(std::string_view bytes);
  // Returns what is held back. The next bytes begin a new stream.
  std::string finish();
  std::string whole(std::string_view text);

 private:
  // A Knuth-Morris-Pratt search, which takes linear time whatever the value and the stream.
  struct Search {
    std::string value;
    std::vector<size_t> fallback;  // What is left of a match of each size, if it cannot go on.
    size_t matched = 0;

    [[nodiscard]] size_t after(size_t size, char next) const;
  };

  std::vector<Search> searches_;
  std::string held_;
};

// The same for the frames that a WebSocket's server sends. A frame's end is never held back, since
// its reader would wait for it.
class FrameMask {
 public:
  explicit FrameMask(Mask& mask) : mask_(mask) {}
  std::string pass(std::string_view bytes);

 private:
  Mask& mask_;
  std::string header_;  // Of the next frame, so far.
  uint64_t payload_left_ = 0;
};

}  // namespace cloche::net
