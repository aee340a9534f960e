#include "sandbox/transfer.h"

#include <unistd.h>

#include "base/codec.h"
#include "store/tree.h"
#include "wire/pattern.h"

namespace cloche {
namespace {

using wire::Stdio;

constexpr Duration kLongestStall = 60s;
constexpr const char* kStalled = "the sandbox stalled in a file transfer";
constexpr size_t kMostWarnings = 20;
constexpr uint64_t kNameCost = 4 * kKiB;  // What a name may take on the host's disk.

// No honest transfer is this slow, even under emulation on a busy host.
Duration time_allowed(const RunSpec& run) { return 2min + run.sandbox.disk_mb * 1s; }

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
  fail_transfer(said, has_exited ? exited.code : EIO);
}

// Fails if the guest has stalled. One that is only busy with another job can still answer.
Task<> check_guest_answers(wire::Link& link) {
  wire::Job nothing(link, wire::Pack{});
  co_await check_outcome(nothing);
}

// Waits for a job's first output for as long as the guest is well.
Task<std::string> read_patiently(wire::Link& link, wire::Job& job) {
  while (true) {
    auto bytes = co_await job.within(kLongestStall, job.read(Stdio::Out));
    if (bytes) co_return std::move(*bytes);
    co_await check_guest_answers(link);
  }
}

// Checks each entry of the guest's archive before the front end gets it.
class DownloadValidator : public wire::ArchiveVisitor {
 public:
  DownloadValidator(const DownloadSpec& wanted, wire::ArchiveVisitor& sink,
                    std::vector<Warning>& warnings)
      : sink_(sink), warnings_(warnings) {
    const bool is_literal = wanted.selection != wire::Selection::Patterns;
    for (const auto& text : wanted.paths) {
      items_.push_back({text, wire::Pattern(text, is_literal, wanted.folders),
                        wanted.disk_mb * kMiB, std::max<uint64_t>(wanted.disk_mb, 1024) * kMiB});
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
      throw DownloadLimitError(entry.name, "it is more than disk_mb");
    }
    item.bytes_left -= entry.size;
    item.names_left -= overhead;
    passing_ = entry.kind != wire::EntryKind::Link;
    if (passing_) {
      sink_.begin(named_as_from_home(entry, item));
    } else if (warnings_.size() < kMostWarnings) {
      warnings_.push_back({WarningCode::LinkSkipped,
                           cat(quote(entry.name), " is a symbolic link, so it was not downloaded"),
                           quote(entry.name)});
    }
  }
  void content(std::string_view bytes) override { sink_.content(bytes); }
  void end() override {
    if (passing_) sink_.end();
  }

  void report_missing() {
    for (const Item& item : items_) {
      if (!item.found)
        warnings_.push_back({WarningCode::NoMatch,
                             cat("nothing to download matches ", quote(item.text)),
                             quote(item.text)});
    }
  }

 private:
  struct Item {
    std::string text;
    wire::Pattern pattern;
    uint64_t bytes_left, names_left;
    bool found = false;
  };

  // Front ends do not know the guest's folders, and so take "." and "~" for the usual home.
  static wire::Entry named_as_from_home(wire::Entry entry, const Item& item) {
    if (item.pattern.has_wildcards()) return entry;
    const fs::path expected = wire::in_guest(item.text);
    if (expected.has_filename()) entry.name.replace(0, entry.name.find('/'), expected.filename());
    return entry;
  }

  wire::ArchiveVisitor& sink_;
  std::vector<Warning>& warnings_;
  std::vector<Item> items_;
  std::string previous_name_;
  bool passing_ = false;
};

Task<> upload_all(wire::Link& link, wire::ArchiveWriter& archive, bool has_root) {
  const auto next = [&]() -> Task<std::string> { co_return archive.next(); };
  try {
    // Root writes among the image's files, where /bin is a link, and a file's mode matters.
    const wire::Unpack message{.follows_links = has_root};
    co_await send_archive(link, next, message);
  } catch (const Error& error) {
    if (error.fault() != Fault::FileError) throw;
    refuse("an upload failed: ", error.what(), "; check its name, and disk_mb");
  }
}

Task<> download_all(wire::Link& link, const RunSpec& run, const wire::Folders& folders,
                    Streams& streams, std::vector<Warning>& warnings) {
  try {
    const DownloadSpec wanted{
        .paths = run.files.downloads, .disk_mb = run.sandbox.disk_mb, .folders = folders};
    co_await receive_archive(link, wanted, streams, warnings);
  } catch (const DownloadLimitError& excess) {
    warnings.push_back(excess.warning);
  } catch (const Error& error) {
    if (error.fault() != Fault::FileError) throw;
    warnings.push_back({WarningCode::DownloadsIncomplete,
                        cat("the downloads are incomplete: ", error.what()), error.what()});
  }
}

Task<> in_time(const RunSpec& run, Task<> transfer) {
  const bool ended = co_await within(time_allowed(run), std::move(transfer));
  if (!ended) {
    fail(Fault::GuestFailure, "a file transfer did not end in ", time_allowed(run) / 1s, " s");
  }
}

// Gives a stream piece by piece, and then "".
using NextBytes = std::function<std::string()>;

NextBytes pieces_of(int file) {
  return [file, offset = uint64_t{0}]() mutable {
    return read_at(file, std::exchange(offset, offset + kChunk), kChunk);
  };
}

Task<> write_to(wire::Job& job, NextBytes next_bytes) {
  for (bool wanted = true; wanted;) {
    const std::string bytes = next_bytes();
    if (bytes.empty()) break;
    wanted = co_await without_stalling(job, job.write(bytes));
  }
  job.finish_input();
}

Task<> receive_into(wire::Job& job, int file, const CheckSize& check_size) {
  constexpr size_t kBatch = 4 * kMiB;
  uint64_t size = 0;
  for (bool has_ended = false; !has_ended;) {
    std::string batch;
    while (batch.size() < kBatch && !has_ended) {
      const std::string bytes = co_await without_stalling(job, job.read(Stdio::Out));
      has_ended = bytes.empty();
      batch += bytes;
    }
    check_size(size += batch.size());
    co_await off_thread([&] { write_all(file, batch, "to the cache"); });
  }
  co_await check_outcome(job);
}

Task<> install(wire::Link& link, wire::Registry registry, uint64_t size, NextBytes next_bytes) {
  wire::Job job(link, wire::Install{.registry = registry, .size = size});
  co_await write_to(job, std::move(next_bytes));
  const auto exited = co_await without_stalling(job, job.expect<wire::Exited>());
  if (exited.code == 0) co_return;
  fail(Fault::PackageFailed, "the packages take ", (size / kMiB) + 1, " MB, which the session's ",
       "disk lacks; name them when the session is made, or give it more disk_mb");
}

}  // namespace

void fail_transfer(std::string_view said, int exit_code) {
  const auto cause = trim(said);
  if (exit_code == wire::kCannotStart) refuse(printable(cause.substr(cause.find(' ') + 1)));
  throw Error(Fault::FileError, cause.empty() ? "the transfer was killed" : printable(cause), 0,
              exit_code);
}

Task<> send_archive(wire::Link& link, ArchiveSource source, wire::Unpack message) {
  wire::Job job(link, std::move(message));
  while (true) {
    const std::string bytes = co_await source();
    if (bytes.empty()) break;
    const bool wanted = co_await without_stalling(job, job.write(bytes));
    if (!wanted) break;
  }
  job.finish_input();
  co_await check_outcome(job);
}

Task<> receive_archive(wire::Link& link, const DownloadSpec& wanted, Streams& streams,
                       std::vector<Warning>& warnings) {
  wire::Job job(link, wire::Pack{.patterns = wanted.paths,
                                 .selection = wanted.selection,
                                 .folders = wanted.folders,
                                 .user = wanted.user});
  DownloadValidator validator(wanted, streams.downloads(), warnings);
  wire::ArchiveReader reader(validator);
  while (true) {
    const auto bytes = co_await job.within(kLongestStall, job.read(Stdio::Out));
    if (!bytes && !reader.complete()) fail(Fault::GuestFailure, kStalled);
    if (!bytes) {
      co_await check_guest_answers(link);
      throw DownloadLimitError("", "finding them took too long; name fewer");
    }
    if (bytes->empty()) break;
    reader.feed(*bytes);
    co_await streams.flush_downloads();
  }
  co_await check_outcome(job);
  if (!reader.complete()) wire::violation("half a file");
  validator.report_missing();
}

Task<std::vector<wire::Entry>> list_folder(wire::Link& link, wire::List message) {
  wire::Job job(link, std::move(message));
  // A long walk is silent, and no fault of the sandbox's.
  const auto bytes =
      co_await job.within(kLongestStall - 5s, read_whole(job, Stdio::Out, wire::kLargestListing));
  if (!bytes)
    throw Error(Fault::FileError, "the listing took too long; list a smaller folder", 0, ETIMEDOUT);
  co_await check_outcome(job);
  co_return decode<std::vector<wire::Entry>>(*bytes);
}

Task<std::string> act_on_path(wire::Link& link, wire::ActOnPath message) {
  using enum wire::PathAction;
  const bool may_be_long =
      message.action == Move || message.action == RemoveTree || message.action == StatEntries;
  wire::Job job(link, std::move(message));
  std::string bytes;
  if (may_be_long) bytes = co_await read_patiently(link, job);
  bytes += co_await read_whole(job, Stdio::Out, wire::kLargestListing + kChunk);
  co_await check_outcome(job);
  co_return bytes;
}

Task<> receive_system(wire::Link& link, int file, CheckSize check_size) {
  wire::Job job(link, wire::PackSystem());
  co_await receive_into(job, file, check_size);
}

Task<> receive_saved_files(wire::Link& link, int file, CheckSize check_size) {
  wire::Job job(link, wire::SaveFiles());
  co_await receive_into(job, file, check_size);
}

Task<> send_saved_files(wire::Link& link, int file) {
  wire::Job job(link, wire::RestoreFiles());
  co_await write_to(job, pieces_of(file));
  co_await check_outcome(job);
}

Task<> send_layer(wire::Link& link, wire::Registry registry, store::Entry layer,
                  const backend::Backend& backend, store::Store& cache, Progress progress) {
  if (backend.capabilities().mounts_layers) {
    const int file = layer.file("layer");
    co_return co_await install(link, registry, status_of(file).st_size, pieces_of(file));
  }
  const store::Entry files = co_await store::unpack(cache, layer, "layer", std::move(progress));
  wire::ArchiveWriter archive(UINT64_MAX);
  co_await off_thread([&] { archive.add_tree(0, files.tree(), wire::kLayerInArchive); });
  const NextBytes next = [&] { return archive.next(); };
  co_await install(link, registry, archive.content_size(), next);
}

Task<> upload(wire::Link& link, const RunSpec& run, wire::ArchiveWriter archive) {
  co_await in_time(run, upload_all(link, archive, run.sandbox.root));
}

Task<> download(wire::Link& link, const RunSpec& run, const wire::Folders& folders,
                Streams& streams, std::vector<Warning>& warnings) {
  return in_time(run, download_all(link, run, folders, streams, warnings));
}

}  // namespace cloche
