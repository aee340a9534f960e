#include "engine/transfer.h"

#include <unistd.h>

#include "base/error.h"
#include "wire/pattern.h"

namespace cloche {
namespace {

using wire::Stdio;

constexpr Duration kLongestStall = 60s;
constexpr size_t kMostWarnings = 20;
constexpr uint64_t kNameCost = 4 * kKiB;  // What a name may take on the host's disk.

// No honest transfer is this slow, even under emulation on a busy host.
Duration time_allowed(const Request& request) { return 2min + request.disk_mb * 1s; }

template <class T>
Task<T> without_stalling(Task<T> task) {
  auto value = co_await within(kLongestStall, std::move(task));
  if (!value) fail(Fault::GuestFailure, "the sandbox stalled in a file transfer");
  co_return std::move(*value);
}

// Waits for the end of a transfer job. Returns its complaint, or "" if it succeeded.
Task<std::string> outcome_of(wire::Link& link, wire::JobId job) {
  const auto exited = co_await without_stalling(link.expect<wire::Exited>());
  std::string said;
  while (true) {
    const std::string bytes = co_await without_stalling(link.read(stream_of(job, Stdio::Err)));
    if (bytes.empty()) break;
    if (said.size() > kChunk) wire::violation("an endless error message");
    said += bytes;
  }
  if (exited.ending == wire::Ending::Exited && exited.code == 0) co_return "";
  co_return said.empty() ? "the transfer was killed" : printable(split(trim(said), ';')[0]);
}

Task<> send_archive(wire::Link& link, wire::ArchiveWriter& archive) {
  const auto job = link.open_job();
  link.send(wire::Unpack{job});
  for (std::string bytes; !(bytes = archive.next()).empty();) {
    const bool wanted = co_await without_stalling(link.write(stream_of(job, Stdio::In), bytes));
    if (!wanted) break;
  }
  link.finish(stream_of(job, Stdio::In));
  const std::string problem = co_await outcome_of(link, job);
  if (!problem.empty()) {
    fail(Fault::InvalidRequest, "an upload failed: ", problem, "; check its name, and disk_mb");
  }
  const std::string stray = co_await without_stalling(link.read(stream_of(job, Stdio::Out)));
  if (!stray.empty()) wire::violation("output from an upload");
}

// Stands between the guest's archive and the front end.
class Customs : public wire::ArchiveVisitor {
 public:
  Customs(const Request& request, wire::ArchiveVisitor& sink, std::vector<std::string>& warnings)
      : sink_(sink), warnings_(warnings) {
    for (const auto& text : request.download) {
      items_.push_back({text, wire::Pattern(text), request.disk_mb * kMiB,
                        std::max<uint64_t>(request.disk_mb, 1024) * kMiB});
    }
  }

  void begin(const wire::Entry& entry) override {
    if (entry.item >= items_.size() || !items_[entry.item].pattern.selects(entry.name)) {
      wire::violation(cat("a file that nobody asked for, ", quote(entry.name)));
    }
    Item& item = items_[entry.item];
    item.found = true;
    // A name also costs the folders that it implies, beyond those of the name before.
    const auto fresh = std::ranges::mismatch(entry.name, previous_name_).in1;
    const uint64_t overhead = kNameCost * (1 + std::count(fresh, entry.name.end(), '/'));
    previous_name_ = entry.name;
    if (entry.size > item.bytes_left || overhead > item.names_left) {
      throw TooMuch(cat("downloads stopped at ", quote(entry.name), ": it is more than disk_mb"));
    }
    item.bytes_left -= entry.size;
    item.names_left -= overhead;
    passing_ = entry.kind != wire::EntryKind::Link;
    if (passing_) {
      sink_.begin(entry);
    } else if (warnings_.size() < kMostWarnings) {
      warnings_.push_back(cat(quote(entry.name), " is a symbolic link, so it was not downloaded"));
    }
  }
  void content(std::string_view bytes) override { sink_.content(bytes); }
  void end() override {
    if (passing_) sink_.end();
  }

  void report_missing() {
    for (const Item& item : items_) {
      if (!item.found) warnings_.push_back(cat("nothing to download matches ", quote(item.text)));
    }
  }

 private:
  struct Item {
    std::string text;
    wire::Pattern pattern;
    uint64_t bytes_left, names_left;
    bool found = false;
  };

  wire::ArchiveVisitor& sink_;
  std::vector<std::string>& warnings_;
  std::vector<Item> items_;
  std::string previous_name_;
  bool passing_ = false;
};

Task<> receive_archive(wire::Link& link, const Request& request, Streams& streams,
                       std::vector<std::string>& warnings) {
  const auto job = link.open_job();
  link.send(wire::Pack{job, request.download});
  link.finish(stream_of(job, Stdio::In));
  Customs customs(request, streams.downloads(), warnings);
  wire::ArchiveReader reader(customs);
  try {
    while (true) {
      const auto bytes = co_await within(kLongestStall, link.read(stream_of(job, Stdio::Out)));
      if (!bytes) throw TooMuch("downloads stopped: finding them took too long; name fewer");
      if (bytes->empty()) break;
      reader.feed(*bytes);
      co_await streams.flush_downloads();
    }
  } catch (const TooMuch& excess) {
    warnings.emplace_back(excess.what());
    co_return;
  }
  const std::string problem = co_await outcome_of(link, job);
  if (!problem.empty()) {
    warnings.push_back("the downloads are incomplete: " + problem);
  } else if (!reader.complete()) {
    wire::violation("half a file");
  } else {
    customs.report_missing();
  }
}

Task<> in_time(const Request& request, Task<> transfer) {
  const bool ended = co_await within(time_allowed(request), std::move(transfer));
  if (!ended) {
    fail(Fault::GuestFailure, "a file transfer did not end in ", time_allowed(request) / 1s, " s");
  }
}

}  // namespace

wire::ArchiveWriter gather_uploads(const Request& request) {
  wire::ArchiveWriter archive(request.disk_mb * kMiB);
  for (const auto& [host, guest] : request.files) {
    const auto refuse = [&host](std::string_view cause) {
      fail(Fault::InvalidRequest, "cannot upload ", quote(host.native()), ": ", cause);
    };
    std::error_code error;
    const auto type = fs::status(host, error).type();
    if (error) refuse(error.message() + "; check the path");
    if (type != fs::file_type::regular && type != fs::file_type::directory) {
      refuse("it is neither a file nor a folder; save it to a file, or pipe it to stdin");
    }
    try {
      archive.add_tree(0, host, wire::in_guest(guest).substr(1));
    } catch (const std::runtime_error& problem) {
      refuse(cat(printable(problem.what()), "; check its permissions"));
    }
    if (archive.is_over_capacity()) {
      refuse(
          cat("the uploads are larger than disk_mb, which is ", request.disk_mb, "; raise that"));
    }
  }
  for (const InlineFile& file : request.inline_files) {
    wire::Entry entry = file.entry;
    entry.name = wire::in_guest(entry.name).substr(1);
    archive.add_entry(std::move(entry), file.content);
  }
  if (archive.is_over_capacity()) {
    fail(Fault::InvalidRequest, "files is larger than disk_mb, which is ", request.disk_mb,
         "; raise that");
  }
  return archive;
}

Task<> upload(wire::Link& link, const Request& request, wire::ArchiveWriter archive) {
  co_await in_time(request, send_archive(link, archive));
}

Task<> download(wire::Link& link, const Request& request, Streams& streams,
                std::vector<std::string>& warnings) {
  return in_time(request, receive_archive(link, request, streams, warnings));
}

}  // namespace cloche
