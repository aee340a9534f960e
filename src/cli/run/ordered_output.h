// Prints the output of sources that run side by side, one source after another.
#pragma once

#include <deque>

#include "base/fd.h"
#include "io/async.h"
#include "wire/messages.h"

namespace cloche::cli {

// The source whose turn it is writes straight through. The others write to a spool file.
class OrderedOutput {
 public:
  // With no spool, a source waits for its turn.
  OrderedOutput(size_t sources, Fd spool) : held_(sources), spool_(std::move(spool)) {}

  Task<> write(size_t source, wire::Stdio stdio, std::string_view bytes);
  // Prints what the source has written so far, and lets the rest through.
  Task<> give_turn(size_t source);
  // Ends the code's last line on stderr, if it is open, so that ours starts a line.
  Task<> end_error_line();

 private:
  struct Piece {
    wire::Stdio stdio;
    uint64_t offset;
    size_t size;
  };
  Task<> print(wire::Stdio stdio, std::string_view bytes);

  std::vector<std::deque<Piece>> held_;
  Fd spool_;
  uint64_t spool_size_ = 0;
  uint64_t held_bytes_ = 0;
  size_t turn_ = SIZE_MAX;
  bool error_line_open_ = false;
  Condition changed_;
};

}  // namespace cloche::cli
