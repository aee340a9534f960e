#include "engine/transfer.h"

#include <unistd.h>

#include "base/codec.h"
#include "wire/pattern.h"

namespace cloche {
namespace {

using wire::Stdio;

constexpr Duration kLongestStall = 60s;
constexpr const char* kStalled = "the sandbox stalled in a file transfer";
constexpr size_t kMostWarnings = 20;
constexpr uint64_t kNameCost = 4 * kKiB;  // What a name may take on the host's disk.

// No honest transfer is this slow, even under emulation on a busy host.
Duration time_allowed(const Request& request) { return 2min + request.disk_mb * 1s; }

template <class T>
Task<T> without_stalling(wire::Job& job, Task<T> task) {
  auto value = co_await job.within(kLongestStall, std::move(task));
  if (!value) fail(Fault::GuestFailure, kStalled);
  co_return std::move(*value);
}

// Reads one of a transfer's streams to its end.
Task<std::string> read_whole(wire::Job& job, Stdio stdio, size_t limit) {
  std::string text;
  while (true) {
    const std::string bytes = co_await without_stalling(job, job.read(stdio));
    if (bytes.empty()) co_return text;
    if (text.size() > limit) wire::violation("an endless answer");
    text += bytes;
  }
}

// Waits for the end of a transfer job, and throws FileError if it failed.
Task<> check_outcome(wire::Job& job) {
  const auto exited = co_await without_stalling(job, job.expect<wire::Exited>());
  const std::string said = co_await read_whole(job, Stdio::Err, kChunk);
  const bool has_exited = exited.ending == wire::Ending::Exited;
  if (has_exited && exited.code == 0) co_return;
  // The agent's own remedies are for the host's disks.
  const auto cause = trim(std::string_view(said).substr(0, said.rfind("; make room")));
  throw Error(Fault::FileError, cause.empty() ? "the transfer was killed" : printable(cause), 0,
              has_exited ? exited.code : EIO);
}

// Stands between the guest's archive and the front end.
class Customs : public wire::ArchiveVisitor {
 public:
  Customs(const Request& request, bool is_literal, wire::ArchiveVisitor& sink,
          std::vector<std::string>& warnings)
      : sink_(sink), warnings_(warnings) {
    for (const auto& text : request.download) {
      items_.push_back({text, wire::Pattern(text, is_literal), request.disk_mb * kMiB,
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

Task<> upload_all(wire::Link& link, wire::ArchiveWriter& archive) {
  const auto next = [&]() -> Task<std::string> { co_return archive.next(); };
  try {
    co_await send_archive(link, next, false);
  } catch (const Error& error) {
    if (error.fault() != Fault::FileError) throw;
    refuse("an upload failed: ", error.what(), "; check its name, and disk_mb");
  }
}

Task<> download_all(wire::Link& link, const Request& request, Streams& streams,
                    std::vector<std::string>& warnings) {
  try {
    co_await receive_archive(link, request, wire::Selection::Patterns, streams, warnings);
  } catch (const TooMuch& excess) {
    warnings.emplace_back(excess.what());
  } catch (const Error& error) {
    if (error.fault() != Fault::FileError) throw;
    warnings.push_back(cat("the downloads are incomplete: ", error.what()));
  }
}

Task<> in_time(const Request& request, Task<> transfer) {
  const bool ended = co_await within(time_allowed(request), std::move(transfer));
  if (!ended) {
    fail(Fault::GuestFailure, "a file transfer did not end in ", time_allowed(request) / 1s, " s");
  }
}

Task<> install(wire::Link& link, const Request& request, uint64_t size,
               const std::function<std::string()>& next_bytes) {
  wire::Job job(link, wire::Install{.registry = request.registry(), .size = size});
  for (bool wanted = true; wanted;) {
    const std::string bytes = next_bytes();
    if (bytes.empty()) break;
    wanted = co_await without_stalling(job, job.write(bytes));
  }
  job.finish_input();
  const auto exited = co_await without_stalling(job, job.expect<wire::Exited>());
  if (exited.code == 0) co_return;
  fail(Fault::PackageFailed, "the packages take ", (size / kMiB) + 1, " MB, which the session's ",
       "disk lacks; name them when the session is made, or give it more disk_mb");
}

}  // namespace

Task<> send_archive(wire::Link& link, ArchiveSource source, bool like_open) {
  wire::Job job(link, wire::Unpack{.like_open = like_open});
  while (true) {
    const std::string bytes = co_await source();
    if (bytes.empty()) break;
    const bool wanted = co_await without_stalling(job, job.write(bytes));
    if (!wanted) break;
  }
  job.finish_input();
  co_await check_outcome(job);
}

Task<> receive_archive(wire::Link& link, const Request& request, wire::Selection selection,
                       Streams& streams, std::vector<std::string>& warnings) {
  wire::Job job(link, wire::Pack{.patterns = request.download, .selection = selection});
  Customs customs(request, selection != wire::Selection::Patterns, streams.downloads(), warnings);
  wire::ArchiveReader reader(customs);
  while (true) {
    const auto bytes = co_await job.within(kLongestStall, job.read(Stdio::Out));
    if (!bytes && !reader.complete()) fail(Fault::GuestFailure, kStalled);
    if (!bytes) {
      wire::Job nothing(link, wire::Pack{});  // A guest that is only searching can still answer.
      co_await check_outcome(nothing);
      throw TooMuch("downloads stopped: finding them took too long; name fewer");
    }
    if (bytes->empty()) break;
    reader.feed(*bytes);
    co_await streams.flush_downloads();
  }
  co_await check_outcome(job);
  if (!reader.complete()) wire::violation("half a file");
  customs.report_missing();
}

Task<std::vector<wire::Entry>> list_folder(wire::Link& link, std::string path, bool recursive) {
  wire::Job job(link, wire::List{.path = std::move(path), .recursive = recursive});
  // A long walk is silent, and no fault of the sandbox's.
  const auto bytes =
      co_await job.within(kLongestStall - 5s, read_whole(job, Stdio::Out, wire::kLargestListing));
  if (!bytes)
    throw Error(Fault::FileError, "the listing took too long; list a smaller folder", 0, ETIMEDOUT);
  co_await check_outcome(job);
  co_return decode<std::vector<wire::Entry>>(*bytes);
}

Task<> send_layer(wire::Link& link, const Request& request, int layer) {
  uint64_t offset = 0;
  const std::function<std::string()> next = [&] {
    return read_at(layer, std::exchange(offset, offset + kChunk), kChunk);
  };
  co_await install(link, request, status_of(layer).st_size, next);
}

Task<> send_layer(wire::Link& link, const Request& request, fs::path folder) {
  wire::ArchiveWriter archive(UINT64_MAX);
  co_await off_thread([&] { archive.add_tree(0, folder, wire::kLayerInArchive); });
  const std::function<std::string()> next = [&] { return archive.next(); };
  co_await install(link, request, archive.content_size(), next);
}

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
  co_await in_time(request, upload_all(link, archive));
}

Task<> download(wire::Link& link, const Request& request, Streams& streams,
                std::vector<std::string>& warnings) {
  return in_time(request, download_all(link, request, streams, warnings));
}

}  // namespace cloche
