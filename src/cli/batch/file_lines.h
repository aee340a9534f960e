// The lines of a file or a pipe, one in memory at a time.
#pragma once

#include "io/async.h"

namespace cloche::cli {

struct Line {
  uint64_t number = 0;          // From 1.
  uint64_t start = 0, end = 0;  // Offsets in the file, including the line break.
  std::string text;             // Only the start, if the line is too long.
  bool is_too_long = false;
  bool has_break = false;
};

class FileLines {
 public:
  FileLines(int fd, size_t longest) : fd_(fd), longest_(longest) {}

  Task<std::optional<Line>> next();

 private:
  int fd_;
  size_t longest_;
  std::string buffer_;
  size_t used_ = 0;
  uint64_t count_ = 0, offset_ = 0;
  bool has_ended_ = false;
};

}  // namespace cloche::cli
