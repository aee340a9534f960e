#include "backend/qemu/migration.h"

#include <poll.h>
#include <unistd.h>

#include <vector>

#include "base/error.h"
#include "base/fd.h"

namespace cloche::backend::qemu {
namespace {

using namespace std::string_view_literals;

constexpr size_t kPage = 4 * kKiB;
constexpr size_t kLargestPreamble = 4 * kKiB;
constexpr size_t kBatch = kMiB;
// The end of the header of the memory's first section: its name, instance 0 and version 4.
constexpr auto kRamSection = "\3ram\0\0\0\0\0\0\0\4"sv;
constexpr auto kGuestMemory = "ram"sv;  // Other blocks are firmware.

enum Marker : uint8_t { kSectionPart = 2, kSectionEnd = 3, kCommand = 8, kFooter = 0x7e };
// A record opens with an offset, whose low bits are these.
enum Record : uint8_t { kFilled = 2, kBlocks = 4, kData = 8, kEnd = 0x10, kSameBlock = 0x20 };

[[noreturn]] void malformed() { fail(Fault::BootFailed, "QEMU did not send the VM whole"); }

class Splitter {
 public:
  Splitter(int stream, MigrationFiles files, uint64_t most_bytes, Duration timeout)
      : stream_(stream),
        files_(files),
        bytes_left_(most_bytes),
        deadline_(Clock::now() + timeout),
        is_written_(status_of(files.memory).st_size / kPage) {}

  void run() {
    while (!state_.ends_with(kRamSection)) {
      if (state_.size() == kLargestPreamble) malformed();
      copy_through(1);
    }
    split_section();
    for (uint64_t marker = 0; marker != kSectionEnd;) {
      marker = copy_through(1);
      if (marker == kCommand) {
        copy_through(2);
        copy_through(copy_through(2));
        continue;
      }
      if (marker != kSectionPart && marker != kSectionEnd) malformed();
      copy_through(4);
      split_section();
    }
    flush_pages();
    while (!unread_.empty() || fill()) copy_through(unread_.size());
    write_all(files_.state, state_, "a checkpoint");
  }

 private:
  void split_section() {
    while (true) {
      std::string record(take(8));
      const uint64_t flags = big_endian(record) % kPage;
      const uint64_t offset = big_endian(record) - flags;
      if (flags == kEnd || flags == kBlocks) {
        append_state(record);
        if (flags == kEnd) break;
        copy_block_list(offset);
        continue;
      }
      if ((flags & kSameBlock) == 0) {
        record += take(1);
        block_ = take(static_cast<uint8_t>(record.back()));
        record += block_;
      }
      const uint64_t kind = flags & ~uint64_t{kSameBlock};
      if (kind != kData && kind != kFilled) malformed();
      const std::string_view content = take(kind == kData ? kPage : 1);
      if (block_ == kGuestMemory) {
        put_page(offset, content);
      } else {
        append_state(record);
        append_state(content);
      }
    }
    if (copy_through(1) != kFooter) malformed();
    copy_through(4);
  }

  // Each RAM block has a name, a size, and with x-ignore-shared an address.
  void copy_block_list(uint64_t total) {
    while (total > 0) {
      copy_through(copy_through(1));
      const uint64_t size = copy_through(8);
      if (size == 0 || size > total) malformed();
      total -= size;
      copy_through(8);
    }
  }

  // A page comes again if the guest has changed it meanwhile.
  void put_page(uint64_t offset, std::string_view content) {
    if (offset / kPage >= is_written_.size()) malformed();
    auto is_written = is_written_[offset / kPage];
    if (content == "\0"sv && !is_written) return;
    if (!is_written) charge(kPage);
    is_written = true;
    if (offset != pages_at_ + pages_.size() || pages_.size() == kBatch) flush_pages();
    if (pages_.empty()) pages_at_ = offset;
    content.size() == kPage ? pages_.append(content) : pages_.append(kPage, content[0]);
  }

  void flush_pages() {
    check(lseek(files_.memory, static_cast<off_t>(pages_at_), SEEK_SET), "write a checkpoint");
    write_all(files_.memory, pages_, "a checkpoint");
    pages_.clear();
  }

  void charge(uint64_t bytes) {
    if (bytes > bytes_left_) fail(Fault::TooLarge, "the VM is too large to save");
    bytes_left_ -= bytes;
  }

  void append_state(std::string_view bytes) {
    charge(bytes.size());
    if (state_.size() >= kBatch) write_all(files_.state, std::exchange(state_, {}), "a checkpoint");
    state_ += bytes;
  }

  // Copies the next bytes to the state file, and returns them as a number.
  uint64_t copy_through(size_t size) {
    const std::string_view bytes = take(size);
    append_state(bytes);
    return big_endian(bytes);
  }

  // The returned bytes are valid until the next call.
  std::string_view take(size_t size) {
    while (unread_.size() < size) {
      if (!fill()) malformed();
    }
    const std::string_view bytes = unread_.substr(0, size);
    unread_.remove_prefix(size);
    return bytes;
  }

  // False at the end of the stream.
  bool fill() {
    pollfd input{.fd = stream_, .events = POLLIN, .revents = 0};
    const auto left = static_cast<int>((deadline_ - Clock::now()) / 1ms);
    if (left <= 0 || TEMP_FAILURE_RETRY(poll(&input, 1, left)) <= 0) malformed();
    const size_t kept = unread_.size();
    std::char_traits<char>::move(buffer_.data(), unread_.data(), unread_.size());
    const ssize_t size = TEMP_FAILURE_RETRY(read(stream_, &buffer_[kept], buffer_.size() - kept));
    unread_ = std::string_view(buffer_).substr(0, kept + std::max<ssize_t>(size, 0));
    return size > 0;
  }

  int stream_;
  MigrationFiles files_;
  uint64_t bytes_left_;
  Clock::time_point deadline_;
  std::vector<bool> is_written_;

  std::string buffer_ = std::string(4 * kChunk, '\0');
  std::string_view unread_;
  std::string block_;
  std::string state_, pages_;  // Not yet written.
  uint64_t pages_at_ = 0;
};

}  // namespace

void split_migration(int stream, MigrationFiles files, uint64_t most_bytes, Duration timeout) {
  Splitter(stream, files, most_bytes, timeout).run();
}

}  // namespace cloche::backend::qemu
