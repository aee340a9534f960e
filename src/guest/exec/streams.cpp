#include "guest/exec/streams.h"

#include <sys/ioctl.h>
#include <unistd.h>

namespace cloche::guest {
namespace {

// After a small read, output accumulates for this long. A frame per line would be far slower.
constexpr auto kCoalesceTime = 4ms;
constexpr size_t kSmallRead = 4 * kKiB;

// gVisor has no FIONREAD for files.
uint64_t bytes_waiting_in(int fd) {
  int waiting = 0;
  if (ioctl(fd, FIONREAD, &waiting) == 0) return std::max(waiting, 0);
  return std::max<off_t>(status_of(fd).st_size - std::max<off_t>(lseek(fd, 0, SEEK_CUR), 0), 0);
}

}  // namespace

void InputStream::advance(int fd, Poller& poller) {
  if (is_closed_) return;
  if (const auto bytes = mux_.peek(id_); !bytes.empty()) {
    const ssize_t size = write(fd, bytes.data(), bytes.size());
    if (size < 0 && errno != EAGAIN) return close();
    if (size > 0) mux_.consume(id_, size);
  }
  if (mux_.drained(id_)) return close();
  if (!mux_.peek(id_).empty()) poller.watch(fd, POLLOUT, [] {});
}

std::string InputStream::take() {
  if (is_closed_) return "";
  std::string bytes(mux_.peek(id_));
  if (!bytes.empty()) mux_.consume(id_, bytes.size());
  if (mux_.drained(id_)) close();
  return bytes;
}

void InputStream::close() {
  if (!std::exchange(is_closed_, true)) mux_.close(id_);
}

void OutputStream::cut_off() {
  end_ = total_ + (fd_ >= 0 && !is_finished_ ? bytes_waiting_in(fd_) + hidden_ : 0);
  while (forward()) continue;
}

void OutputStream::advance(Poller& poller, bool coalesces) {
  if (!is_finished_ && mux_.unwanted(id_)) finish();
  if (is_finished_ || fd_ < 0 || is_backpressured()) return;
  if (coalesces && Clock::now() < next_read_) return poller.wake_at(next_read_);
  poller.watch(fd_, POLLIN, [this] {
    if (forward()) forward();  // End of file may follow at once, and can share the write.
  });
}

// True if there may be more.
bool OutputStream::forward() {
  if (total_ == end_) finish();
  if (is_finished_ || is_backpressured()) return false;
  const auto bytes = read_some(fd_, std::min<uint64_t>(mux_.room(id_), end_ - total_));
  // The code can read its own pipes, and so take bytes that `cut_off` counted.
  if (bytes == "" || (!bytes && end_ != UINT64_MAX)) finish();
  if (is_finished_ || !bytes) return false;
  mux_.send(id_, *bytes);
  total_ += bytes->size();
  if (bytes->size() < kSmallRead) next_read_ = Clock::now() + kCoalesceTime;
  if (total_ == end_) finish();
  return !is_finished_;
}

void OutputStream::finish() {
  if (!std::exchange(is_finished_, true)) mux_.finish(id_);
}

}  // namespace cloche::guest
