#include "cli/batch/file_lines.h"

namespace cloche::cli {

Task<std::optional<Line>> FileLines::next() {
  Line line{.number = count_ + 1, .start = offset_};
  while (!line.has_break && !has_ended_) {
    if (used_ == buffer_.size()) {
      co_await sleep_for(0s);  // A file is always ready, and would starve other tasks.
      buffer_ = co_await read_next(fd_);
      used_ = 0;
      has_ended_ = buffer_.empty();
    }
    const size_t end = std::min(buffer_.find('\n', used_), buffer_.size());
    const size_t size = end - used_;
    line.has_break = end < buffer_.size();
    line.is_too_long = line.is_too_long || line.text.size() + size > longest_;
    if (!line.is_too_long) line.text.append(buffer_, used_, size);
    used_ += size + (line.has_break ? 1 : 0);
    offset_ += size + (line.has_break ? 1 : 0);
  }
  line.end = offset_;
  if (line.end == line.start) co_return std::nullopt;
  ++count_;
  co_return line;
}

}  // namespace cloche::cli
