// The plain HTTP routes of E2B's daemon, which read and write files.
#include <boost/algorithm/hex.hpp>

#include "api/validation.h"
#include "base/base64.h"
#include "base/codec.h"
#include "base/hash.h"
#include "http/gzip.h"
#include "http/multipart.h"
#include "server/core/session_files.h"
#include "server/core/spool.h"
#include "server/e2b/paths.h"

namespace cloche::server::e2b {
namespace {

namespace json = boost::json;

constexpr std::string_view kMetadataField = "x-metadata-";
constexpr size_t kMostFilesAtOnce = 10'000;

std::vector<std::string_view> file_parameters() {
  return {"path", "username", "signature", "signature_expiration"};
}

class FileAccess {
 public:
  explicit FileAccess(const Request& request)
      : defaults(Annotation::of(request.session->spec()).defaults),
        user(request.query.text("username").value_or(defaults.user)) {
    check_login({.root = request.session->spec().sandbox.root, .user = user});
  }

  [[nodiscard]] std::string resolve(const std::string& path) const {
    check_guest_path("path", path);
    return wire::in_guest(path, folders_of(defaults, user));
  }

  const Defaults defaults;
  const std::string user;
};

// The kernel's own files have no size, so they cannot be transferred as others are.
Task<> reply_with_kernel_file(Request& request, const FileAccess& access, std::string path) {
  json::object fields{{"argv", json::array{"head", "-c", cat(kMiB / 2), path}},
                      {"user", access.user},
                      {"cwd", "/"}};
  CommandSpec command =
      command_for(*request.session, access.defaults, std::move(fields), request.caller.ceilings);
  command.exec.timeout = 30;
  Result result;
  co_await request.watching(
      assign(result, request.session->commands().run(command, request, request.stop)));
  if (!result.ok() || result.out.total() == kMiB / 2)
    throw Error(Fault::FileError,
                cat("cannot read ", quote(path), ' ', printable(result.err.bytes())), 0,
                result.ok() ? EFBIG : ENOENT);
  co_await request.exchange.reply(200, "application/octet-stream", result.out.bytes());
}

Task<> read_one(Request& request) {
  const FileAccess access(request);
  const std::string path = access.resolve(request.query.text("path").value_or(""));
  if (path.starts_with("/proc/") || path.starts_with("/sys/"))
    co_return co_await reply_with_kernel_file(request, access, path);
  co_await reply_with_file(request, *request.session, access.user, path);
}

// A file's size must be known before it is sent to the sandbox, and these clients do not tell it.
class Upload {
 public:
  explicit Upload(Request& request) : request_(request), access_(request) {
    const http::Head& head = request.exchange.head();
    for (const auto& [name, value] : head.fields) {
      if (name.starts_with(kMetadataField)) metadata_[name.substr(kMetadataField.size())] = value;
    }
    const std::string encoding = lowercase(head.field("content-encoding"));
    if (encoding == "gzip") gzip_.emplace();
    if (!gzip_ && !encoding.empty() && encoding != "identity")
      refuse("the Content-Encoding is ", quote(encoding), "; use gzip, or none");
  }

  Task<json::array> run() {
    const http::Head& head = request_.exchange.head();
    const bool is_form = head.media_type() == "multipart/form-data";
    if (is_form) form_ = std::make_unique<http::MultipartReader>(head.field("content-type"));
    if (!is_form) begin("");
    while (true) {
      const std::string bytes = co_await next_bytes();
      if (bytes.empty()) break;
      if (!is_form) spool_->append(bytes);
      if (is_form) co_await take_parts(bytes);
    }
    if (is_form) form_->finish();
    if (!is_form) co_await store();
    co_return std::move(written_);
  }

 private:
  Task<std::string> next_bytes() {
    if (!gzip_) co_return co_await request_.exchange.read_upload();
    while (true) {
      co_await sleep_for(0s);  // A few bytes may stand for gigabytes.
      if (std::string piece = gzip_->next(); !piece.empty()) co_return piece;
      std::string bytes = co_await request_.exchange.read_upload();
      if (bytes.empty()) break;
      gzip_->feed(std::move(bytes));
    }
    gzip_->finish();
    co_return "";
  }

  Task<> take_parts(const std::string& bytes) {
    form_->feed(bytes);
    while (true) {
      const auto piece = form_->next();
      if (!piece) co_return;
      if (piece->filename) is_in_file_ = piece->name == "file";
      if (!is_in_file_) continue;
      if (piece->filename) begin(*piece->filename);
      spool_->append(piece->content);
      if (piece->is_last) co_await store();
    }
  }

  // A signature covers the path in the query, so that wins.
  void begin(const std::string& filename) {
    if (written_.size() == kMostFilesAtOnce)
      refuse("an upload can have ", kMostFilesAtOnce, " files; send the rest in another");
    path_ = access_.resolve(request_.query.text("path").value_or(filename));
    if (path_ == "/") refuse("cannot write to /; give the path of a file");
    spool_ =
        std::make_unique<Spool>(request_.service.engine.library().cache(),
                                request_.session->spec().sandbox.disk_mb, "the sandbox's disk");
  }

  Task<> store() {
    const wire::Entry entry{
        .name = path_.substr(1), .modified = std::time(nullptr), .size = spool_->size()};
    std::string header = encode(encode(entry));
    uint64_t offset = 0;
    const ArchiveSource next = [&]() -> Task<std::string> {
      co_return std::exchange(header, {}) +
          read_at(spool_->file(), std::exchange(offset, offset + kChunk), kChunk);
    };
    co_await write_files(*request_.session, access_.user, next);
    wire::ActOnPath message{
        .action = wire::PathAction::SetAttributes, .path = path_, .user = access_.user};
    for (const auto& [name, value] : metadata_)
      message.attributes[cat(kMetadataPrefix, name)] = value;
    if (!metadata_.empty()) co_await act_on(*request_.session, std::move(message));
    written_.emplace_back(json::object{{"name", to_utf8(fs::path(path_).filename().native())},
                                       {"type", "file"},
                                       {"path", to_utf8(path_)},
                                       {"metadata", object_of(metadata_)}});
  }

  Request& request_;
  FileAccess access_;
  std::map<std::string, std::string> metadata_;
  std::optional<http::GzipReader> gzip_;
  std::unique_ptr<http::MultipartReader> form_;
  std::string path_;
  std::unique_ptr<Spool> spool_;
  bool is_in_file_ = false;  // As in E2B, a form's other fields are skipped.
  json::array written_;
};

Task<> write_some(Request& request) {
  Upload upload(request);
  json::array written;
  co_await request.watching(request.unless_stopped(assign(written, upload.run())));
  co_await request.reply(200, std::move(written));
}

Task<> report_health(Request& request) { return request.reply(204); }

}  // namespace

bool is_signed_for(const Exchange& exchange, const SessionSpec& spec) {
  if (exchange.path() != "/files") return false;
  const Query query(exchange.head().target, file_parameters());
  const auto expiry = query.text("signature_expiration");
  const std::string signed_text = cat(
      query.text("path").value_or(""),
      exchange.head().method == "GET" ? ":read:" : ":write:", query.text("username").value_or(""),
      ':', token_for(spec, "envd"), expiry ? ':' + *expiry : "");
  std::string right = "v1_" + to_base64(boost::algorithm::unhex(digest_of(signed_text)));
  std::erase(right, '=');
  if (!is_same_secret(query.text("signature").value_or(""), right)) return false;
  if (expiry && parse_number<int64_t>(*expiry) < std::time(nullptr))
    fail(Fault::Unauthenticated, "signature is already expired");
  return true;
}

Routes file_routes() {
  return {{"GET", "/health", report_health},
          {"GET", "/files", read_one, file_parameters()},
          {"POST", "/files", write_some, file_parameters()}};
}

}  // namespace cloche::server::e2b
