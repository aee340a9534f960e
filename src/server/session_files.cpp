// Files pass through in pieces, so their size costs no memory.
#include "base/codec.h"
#include "engine/transfer.h"
#include "server/sessions.h"
#include "wire/pattern.h"

namespace cloche::server {
namespace {

namespace json = boost::json;

constexpr size_t kLongestUploadLine = 4 * kMiB;

std::string path_in(const Query& query, const char* otherwise = "") {
  std::string path = query.text("path").value_or(otherwise);
  check_guest_path("path", path);
  return path;
}

// Writes an archive, and holds what it is given to the sizes that were announced.
class Announcer {
 public:
  explicit Announcer(const Session& session) : disk_mb_(session.request().request.disk_mb) {}

  std::string begin(wire::Entry entry) {
    check_whole();
    check_guest_path("path", entry.name);
    name_ = wire::in_guest(entry.name);
    entry.name = name_.substr(1);
    if (entry.name.empty()) refuse("cannot upload to /; give a path in the guest's home or /tmp");
    if (entry.size > disk_mb_ * kMiB) {
      throw Error(
          Fault::FileError,
          cat("cannot write ", quote(name_), ": it is larger than disk_mb, which is ", disk_mb_), 0,
          ENOSPC);
    }
    left_ = entry.size;
    return encode(encode(entry));
  }

  std::string content(std::string bytes) {
    if (bytes.size() > left_)
      refuse("there is more data than the size of ", quote(name_), "; it may have grown");
    left_ -= bytes.size();
    return bytes;
  }

  void check_whole() const {
    if (left_ > 0)
      refuse(quote(name_), " lacks ", left_, " bytes of its size, so it was not written");
  }

 private:
  uint64_t disk_mb_;
  std::string name_;
  uint64_t left_ = 0;
};

// One line of an upload, as a piece of an archive.
std::string piece_from(const json::object& line, Announcer& archive) {
  wire::Entry entry{.modified = std::time(nullptr)};
  std::optional<std::string> data;
  using In = const Field&;
  const auto read_link = [&](In in) {
    entry.kind = wire::EntryKind::Link;
    check_guest_path("link", entry.link_target = in.bytes());
  };
  const auto read_size = [&](In in) {
    if (in.whole() < 0) in.expected("0 or more");
    entry.size = in.whole();
  };
  read_fields(
      line,
      {{"path", [&](In in) { entry.name = in.bytes(); }},
       {"size", read_size},
       {"executable", [&](In in) { entry.executable = in.flag(); }},
       {"modified", [&](In in) { entry.modified = in.whole(); }},
       {"folder", [&](In in) { entry.kind = in.flag() ? wire::EntryKind::Directory : entry.kind; }},
       {"link", read_link},
       {"data", [&](In in) { data = in.bytes(); }}});
  if (data ? line.size() > 1 : entry.kind != wire::EntryKind::File && entry.size > 0) {
    refuse("data must have a line of its own, and only a file has a size");
  }
  return data ? archive.content(std::move(*data)) : archive.begin(std::move(entry));
}

Task<json::object> store(Session& session, ArchiveSource source) {
  uint64_t room = session.room_for_uploads();
  const ArchiveSource bounded = [&]() -> Task<std::string> {
    std::string bytes = co_await source();
    if (bytes.size() > room) {
      throw Error(Fault::FileError,
                  "the upload does not fit in memory_mb, which holds this backend's files too; "
                  "delete files, or make a session with a larger memory_mb",
                  0, ENOMEM);
    }
    room -= bytes.size();
    co_return bytes;
  };
  try {
    co_await session.use(send_archive(session.link(), bounded, true));
  } catch (const Error& error) {
    if (error.system_error() != ENOSPC || error.fault() != Fault::FileError) throw;
    throw Error(Fault::FileError,
                cat(error.what(), "; delete files, or make a session with a larger disk_mb"), 0,
                ENOSPC);
  }
  co_return json::object();
}

Task<json::object> fetch(Session& session, std::vector<std::string> paths,
                         wire::Selection selection, Streams& streams) {
  check_downloads(paths);
  const Request request{.download = std::move(paths), .disk_mb = session.request().request.disk_mb};
  std::vector<std::string> warnings;
  try {
    co_await session.use(receive_archive(session.link(), request, selection, streams, warnings));
  } catch (const TooMuch& excess) {
    fail(Fault::TooLarge, excess.what());
  }
  json::object reply;
  reply["warnings"] = json::array(warnings.begin(), warnings.end());
  co_return reply;
}

// One file as the body of a response.
class FileReply : public Streams, private wire::ArchiveVisitor {
 public:
  explicit FileReply(Exchange& exchange) : exchange_(exchange) {}

  wire::ArchiveVisitor& downloads() override { return *this; }

  // The last byte waits for `finish`, so a transfer that fails never looks whole.
  Task<> flush_downloads() override {
    if (pending_.size() > kChunk) co_await send(pending_.size() - 1);
  }

  Task<> finish() { return send(pending_.size()); }

 private:
  void begin(const wire::Entry& entry) override {
    if (entry.kind != wire::EntryKind::File || size_)
      wire::violation("other files than the one asked for");
    size_ = entry.size;
  }
  void content(std::string_view bytes) override { pending_ += bytes; }
  void end() override {}

  Task<> send(size_t count) {
    if (!size_) wire::violation("no file");
    if (!exchange_.has_replied()) co_await exchange_.begin_file(size_.value_or(0));
    co_await exchange_.write(std::string_view(pending_).substr(0, count));
    pending_.erase(0, count);
  }

  Exchange& exchange_;
  std::optional<uint64_t> size_;
  std::string pending_;
};

Task<json::object> listing_of(Session& session, std::string path, bool recursive) {
  std::vector<wire::Entry> entries;
  co_await session.use(assign(entries, list_folder(session.link(), std::move(path), recursive)));
  constexpr auto kKinds = std::to_array({"file", "folder", "link"});
  json::object reply;
  auto& files = reply["files"].emplace_array();
  for (const wire::Entry& entry : entries) {
    files.emplace_back(json::object{{"name", bytes_to_json(entry.name)},
                                    {"kind", kKinds.at(static_cast<size_t>(entry.kind))},
                                    {"size", entry.size},
                                    {"modified", entry.modified}});
  }
  co_return reply;
}

}  // namespace

Task<> get_file(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller, {"path"});
  FileReply reply(exchange);
  json::object unused;
  auto work = fetch(*call.session, {path_in(call.query)}, wire::Selection::File, reply);
  co_await call.watching(call.unless_stopped(assign(unused, std::move(work))));
  co_await reply.finish();
}

Task<> put_file(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller, {"path", "executable"});
  if (exchange.head().fields.contains("transfer-encoding")) {
    refuse("a file's size must be known first; send Content-Length");
  }
  Announcer archive(*call.session);
  std::string opening = archive.begin({.name = path_in(call.query),
                                       .executable = call.query.flag("executable", false),
                                       .modified = std::time(nullptr),
                                       .size = exchange.head().content_length.value_or(0)});
  const auto next = [&]() -> Task<std::string> {
    if (!opening.empty()) co_return std::exchange(opening, {});
    co_return co_await exchange.read_upload();
  };
  co_await call.respond_unless_stopped(store(*call.session, next));
}

Task<> upload_files(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  Announcer archive(*call.session);
  http::LineReader lines([&] { return exchange.read_upload(); }, kLongestUploadLine);
  const auto next = [&]() -> Task<std::string> {
    std::string piece;
    while (piece.empty()) {
      const std::string line = co_await lines.next();
      if (line.empty()) break;
      piece = piece_from(parse_object(line), archive);
    }
    if (piece.empty()) archive.check_whole();
    co_return piece;
  };
  co_await call.respond_unless_stopped(store(*call.session, next));
}

Task<> download_files(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  std::string path;
  bool is_glob = false;
  const FieldReaders readers = {{"path", [&](const Field& in) { path = in.bytes(); }},
                                {"glob", [&](const Field& in) { is_glob = in.flag(); }}};
  co_await call.read_fields(readers);
  if (!call.is_streamed()) refuse("a download is a stream; send Accept: application/x-ndjson");
  auto work = fetch(*call.session, {path},
                    is_glob ? wire::Selection::Patterns : wire::Selection::Tree, call);
  co_await call.respond_unless_stopped(std::move(work));
}

Task<> list_files(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller, {"path", "recursive"});
  co_await call.respond_unless_stopped(
      listing_of(*call.session, path_in(call.query, "."), call.query.flag("recursive", false)));
}

}  // namespace cloche::server
