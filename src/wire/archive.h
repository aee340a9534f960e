// Files in a stream: for each, a 32-bit header size, the encoded Entry, and `size` bytes.
//
// The host reads what a hostile guest writes, so this is far less than tar: no owners, no hard
// links, no devices, and one way to spell a name.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <string_view>

#include "base/fd.h"

namespace cloche::wire {

enum class EntryKind : uint8_t { File, Directory, Link, Count };

struct Entry {
  uint32_t item = 0;  // Which upload or download it belongs to.
  EntryKind kind = EntryKind::File;
  std::string name;  // Relative, and free of "." and "..".
  std::string link_target;
  bool executable = false;
  int64_t modified = 0;  // Unix seconds.
  uint64_t size = 0;
};

bool is_plain_relative(std::string_view name);

// Makes an archive piece by piece, from files that are opened only when their turn comes.
class ArchiveWriter {
 public:
  using Filter = std::function<bool(const fs::path&)>;

  // It stops looking for files once their content passes `capacity`, and leaves out whatever
  // `filter` refuses.
  explicit ArchiveWriter(uint64_t capacity, Filter filter = nullptr)
      : capacity_(capacity), filter_(std::move(filter)) {}

  // Adds a file, or a folder with all that it holds. `path` itself may be a link to one; links
  // inside a folder stay links, and pipes, sockets and devices are left out.
  void add_tree(uint32_t item, const fs::path& path, const std::string& name);
  // Adds an entry whose content is in memory, and must stay there until it has been written.
  void add_entry(Entry entry, std::string_view content);
  [[nodiscard]] uint64_t content_size() const { return content_size_; }
  [[nodiscard]] bool is_over_capacity() const { return content_size_ > capacity_; }

  // "" at the end.
  std::string next();

 private:
  bool add(uint32_t item, const fs::path& path, const std::string& name, bool follow);

  struct Item {
    Entry entry;
    fs::path path;  // Empty if the content is in memory.
    std::string_view content;
  };
  std::string read_content();

  std::deque<Item> pending_;
  uint64_t capacity_;
  Filter filter_;
  uint64_t content_size_ = 0;
  Fd file_;
  Item current_;
  uint64_t left_ = 0;
};

class ArchiveVisitor {
 public:
  virtual ~ArchiveVisitor() = default;
  virtual void begin(const Entry& entry) = 0;
  virtual void content(std::string_view bytes) = 0;
  virtual void end() = 0;
};

// Parses an archive piece by piece. The visitor sees only plain relative names.
class ArchiveReader {
 public:
  explicit ArchiveReader(ArchiveVisitor& visitor) : visitor_(visitor) {}
  void feed(std::string_view bytes);
  // False in the middle of an entry.
  [[nodiscard]] bool complete() const { return header_.empty() && left_ == 0; }

 private:
  std::optional<Entry> take_header(std::string_view& bytes);

  ArchiveVisitor& visitor_;
  std::string header_;
  uint64_t left_ = 0;
};

}  // namespace cloche::wire
