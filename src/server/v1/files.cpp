// The routes for a session's files. Files pass through in pieces, so their size costs no memory.
#include "api/validation.h"
#include "base/codec.h"
#include "sandbox/transfer.h"
#include "server/core/session_files.h"
#include "server/v1/session_call.h"

namespace cloche::server {
namespace {

namespace json = boost::json;
using S = Schema;

constexpr size_t kLongestUploadLine = 4 * kMiB;

std::string path_in(const Query& query) {
  std::string path = query.text("path").value_or("");
  check_guest_path("path", path);
  return path;
}

// Writes an archive, and checks each file's content against its announced size.
class UploadArchive {
 public:
  explicit UploadArchive(const FileCall& call)
      : call_(call), disk_mb_(call.session->spec().sandbox.disk_mb) {}

  std::string begin(wire::Entry entry) {
    check_whole();
    name_ = call_.resolve("path", entry.name);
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
  const FileCall& call_;
  uint64_t disk_mb_;
  std::string name_;
  uint64_t left_ = 0;
};

// One line of an upload, as a piece of an archive.
std::string piece_from(const json::object& line, UploadArchive& archive) {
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

Task<json::object> upload(const FileCall& call, ArchiveSource source) {
  co_await write_files(*call.session, call.user, std::move(source));
  co_return json::object();
}

Task<json::object> download(const FileCall& call, std::vector<std::string> paths,
                            wire::Selection selection, Streams& streams) {
  DownloadSpec wanted{.paths = std::move(paths),
                      .selection = selection,
                      .folders = call.folders,
                      .user = call.user};
  const auto warnings = co_await read_files(*call.session, std::move(wanted), streams);
  json::object reply;
  add_warnings(reply, warnings);
  co_return reply;
}

Task<json::object> listing_of(Session& session, wire::List message) {
  std::vector<wire::Entry> entries;
  co_await session.sandbox().use(
      assign(entries, list_folder(session.sandbox().link(), std::move(message))));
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

Task<> get_file(Service& service, Exchange& exchange, const Caller& caller) {
  FileCall call(service, exchange, caller);
  const std::string path = call.resolve("path", path_in(call.query));
  co_await reply_with_file(call, *call.session, call.user, path);
}

Task<> put_file(Service& service, Exchange& exchange, const Caller& caller) {
  FileCall call(service, exchange, caller);
  if (exchange.head().fields.contains("transfer-encoding")) {
    refuse("a file's size must be known first; send Content-Length");
  }
  UploadArchive archive(call);
  std::string opening = archive.begin({.name = path_in(call.query),
                                       .executable = call.query.flag("executable", false),
                                       .modified = std::time(nullptr),
                                       .size = exchange.head().content_length.value_or(0)});
  const auto next = [&]() -> Task<std::string> {
    if (!opening.empty()) co_return std::exchange(opening, {});
    co_return co_await exchange.read_upload();
  };
  co_await call.respond_unless_stopped(upload(call, next));
}

Task<> upload_files(Service& service, Exchange& exchange, const Caller& caller) {
  FileCall call(service, exchange, caller);
  UploadArchive archive(call);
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
  co_await call.respond_unless_stopped(upload(call, next));
}

Task<> download_files(Service& service, Exchange& exchange, const Caller& caller) {
  FileCall call(service, exchange, caller);
  std::string path;
  bool is_glob = false;
  const FieldReaders readers = {{"path", [&](const Field& in) { path = in.bytes(); }},
                                {"glob", [&](const Field& in) { is_glob = in.flag(); }}};
  co_await call.read_fields(readers);
  if (!call.is_streamed()) refuse("a download is a stream; send Accept: application/x-ndjson");
  auto work =
      download(call, {path}, is_glob ? wire::Selection::Patterns : wire::Selection::Tree, call);
  co_await call.respond_unless_stopped(std::move(work));
}

Task<> list_files(Service& service, Exchange& exchange, const Caller& caller) {
  FileCall call(service, exchange, caller);
  const wire::List message{.path = call.resolve("path", call.query.text("path").value_or(".")),
                           .recursive = call.query.flag("recursive", false),
                           .user = call.user};
  co_await call.respond_unless_stopped(listing_of(*call.session, message));
}

Schema listing_schema() {
  const Schema file = S::object({{"name", S::bytes()},
                                 {"kind", S::among({"file", "folder", "link"})},
                                 {"size", S::integer()},
                                 {"modified", S::integer()}});
  return reply_schema({{"files", S::list(file)}}).named("Listing");
}

Schema upload_line_schema() {
  const Schema entry = S::object({{"path", S::bytes()},
                                  {"size", S::integer().at_least(0).optional()},
                                  {"executable", S::boolean().optional()},
                                  {"modified", S::integer().optional()},
                                  {"folder", S::boolean().optional()},
                                  {"link", S::bytes().optional()}});
  return S::one_of({entry, S::object({{"data", S::bytes()}})})
      .described("An entry, or the next piece of the last file's content.")
      .named("UploadLine");
}

}  // namespace

// clang-format off
Routes file_routes() {
  const Body bytes{S(), "application/octet-stream"};
  const Schema path = S::string().with("minLength", 1).described("In the guest.");
  const Schema flag = S::boolean().by_default(false).optional();
  const Schema downloaded = reply_schema({{"warnings", S::list(S::string())},
                                          {"warning_codes", S::list(S::among(kWarningNames))}});
  return with_file_parameters({
      {.method = "GET", .path = "/v1/sessions/{id}/files", .handle = get_file, .auth = Auth::Known,
       .id = "readFile", .summary = "Read a file.", .query = {{"path", path}}, .reply = bytes,
       .may_stream = false},
      {.method = "PUT", .path = "/v1/sessions/{id}/files", .handle = put_file, .id = "writeFile",
       .summary = "Write a file. It needs Content-Length.",
       .query = {{"path", path}, {"executable", flag}}, .request = bytes, .reply = {done_schema()}},
      {.method = "GET", .path = "/v1/sessions/{id}/list", .handle = list_files, .auth = Auth::Known,
       .id = "listFiles", .summary = "List a folder.",
       .query = {{"path", path.by_default(".").optional()}, {"recursive", flag}},
       .reply = {listing_schema()}},
      {.method = "POST", .path = "/v1/sessions/{id}/upload", .handle = upload_files, .id = "upload",
       .summary = "Write files, folders and links, in lines of up to 4 MiB.",
       .request = {{upload_line_schema(), http::kJsonLines}}, .reply = {done_schema()}},
      {.method = "POST", .path = "/v1/sessions/{id}/download", .handle = download_files,
       .auth = Auth::Known, .id = "download",
       .summary = "Read a file, a folder or a glob's matches. It needs a stream.",
       .request = {{S::object({{"path", S::bytes()}, {"glob", flag}})}},
       .reply = {downloaded.named("Downloaded")}},
  });
}
// clang-format on

}  // namespace cloche::server
