#include "cli/input.h"

#include <unistd.h>

namespace cloche::cli {
namespace {

// A terminal is not piped input. nohup leaves a descriptor that cannot be read.
bool stdin_has_input() {
  return isatty(STDIN_FILENO) == 0 && (fcntl(STDIN_FILENO, F_GETFL) & O_ACCMODE) != O_WRONLY &&
         !S_ISDIR(status_of(STDIN_FILENO).st_mode);
}

}  // namespace

Input::Input(bool available, Fd spool)
    : spool_(std::move(spool)), ended_(!available || !stdin_has_input()) {}

Task<std::string> Input::read(uint64_t offset) {
  while (offset == size_ && !ended_) {
    co_await either(until_ready(STDIN_FILENO, POLLIN),
                    grown_.until([&] { return offset < size_ || ended_; }));
    // Another source may have taken what woke us, and then a read would block.
    if (pollfd input{STDIN_FILENO, POLLIN, 0}; offset < size_ || poll(&input, 1, 0) <= 0) continue;
    auto bytes = read_some(STDIN_FILENO);
    if (!bytes) continue;
    if (spool_) write_all(spool_.get(), *bytes, "a copy of stdin to the cache");
    size_ += bytes->size();
    ended_ = bytes->empty();
    grown_.notify();
    co_return std::move(*bytes);
  }
  co_return offset < size_ ? read_at(spool_.get(), offset, kChunk) : "";
}

}  // namespace cloche::cli
