#include "cli/run/ordered_output.h"

#include <unistd.h>

#include "cli/console.h"

namespace cloche::cli {
namespace {

// Past this, a source that is not in turn waits, as it would for any slow reader.
constexpr uint64_t kMostHeldBytes = 1024 * kMiB;

}  // namespace

Task<> OrderedOutput::write(size_t source, wire::Stdio stdio, std::string_view bytes) {
  co_await changed_.until(
      [&] { return source == turn_ || (spool_ && held_bytes_ < kMostHeldBytes); });
  if (source == turn_) co_return co_await print(stdio, bytes);
  write_all(spool_.get(), bytes, "waiting output to the cache");
  auto& pieces = held_[source];
  if (!pieces.empty() && pieces.back().stdio == stdio && pieces.back().size < kChunk &&
      pieces.back().offset + pieces.back().size == spool_size_) {
    pieces.back().size += bytes.size();
  } else {
    pieces.push_back({stdio, spool_size_, bytes.size()});
  }
  spool_size_ += bytes.size();
  held_bytes_ += bytes.size();
}

Task<> OrderedOutput::give_turn(size_t source) {
  for (auto& pieces = held_[source]; !pieces.empty();) {
    const Piece piece = pieces.front();
    pieces.pop_front();
    const std::string bytes = read_at(spool_.get(), piece.offset, piece.size);
    fallocate(spool_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              static_cast<off_t>(piece.offset), static_cast<off_t>(piece.size));
    co_await print(piece.stdio, bytes);
    held_bytes_ -= piece.size;
  }
  turn_ = source;
  changed_.notify();
}

Task<> OrderedOutput::end_error_line() {
  if (error_line_open_) co_await print(wire::Stdio::Err, "\n");
}

Task<> OrderedOutput::print(wire::Stdio stdio, std::string_view bytes) {
  const bool is_error = stdio == wire::Stdio::Err;
  if (is_error && !bytes.empty()) error_line_open_ = !bytes.ends_with('\n');
  const bool written = co_await write_fully(is_error ? STDERR_FILENO : STDOUT_FILENO, bytes);
  if (!written) throw BrokenPipe();
}

}  // namespace cloche::cli
