#include "server/core/exchange.h"

#include "api/json/results.h"
#include "base/scope_exit.h"

namespace cloche::server {
namespace {

constexpr uint64_t kLeastBytesPerSecond = 32 * kKiB;
// This many requests of the maximum size may be in memory at once. Past that limit, small requests
// are still accepted, and so is one request from each caller.
constexpr uint64_t kMostLargeRequests = 8;
constexpr uint64_t kSmallRequest = 64 * kKiB;
constexpr int kWriteTimeoutFactor = 6;  // Times client_timeout.

}  // namespace

int http_status_of(const Error& error) {
  switch (error.fault()) {
    case Fault::InvalidRequest: return 400;
    case Fault::Unauthenticated: return 401;
    case Fault::Forbidden:
    case Fault::PackageNotAllowed: return 403;
    case Fault::NotFound: return 404;
    case Fault::MethodNotAllowed: return 405;
    case Fault::TooSlow: return 408;
    case Fault::FileError: return error.system_error() == ENOENT ? 404 : 409;
    case Fault::RolledBack:
    case Fault::PortInUse: return 409;
    case Fault::SessionEnded: return 410;
    case Fault::TooLarge: return 413;
    case Fault::PackageFailed:
    case Fault::IsolationUnavailable: return 422;
    case Fault::Busy:
    case Fault::QuotaExceeded: return 429;
    case Fault::ShuttingDown:
    case Fault::MissingDependency:
    case Fault::BuildFailed:
    case Fault::AssetNotFound:
    case Fault::DownloadFailed:
    case Fault::ChecksumMismatch:
    case Fault::BootFailed: return 503;
    default: return 500;
  }
}

Task<> Exchange::read_head() {
  try {
    const bool in_time =
        co_await within(settings_.client_timeout * 1s, assign(head_, reader_.head()));
    if (!in_time) {
      fail(Fault::TooSlow, "the headers did not arrive in ", settings_.client_timeout,
           " s (client_timeout); send them at once");
    }
    keep_alive_ = head_.keep_alive && !head_.is_http_1_0;
  } catch (const Error& error) {
    error_ = error;
  }
}

Exchange::~Exchange() {
  buffered_.total -= held_;
  if (is_admitted()) *callers_bytes_ -= held_;
}

void Exchange::admit(const std::string& caller) {
  on_admission_(caller);
  callers_bytes_ = &buffered_.by_caller[caller];
}

void Exchange::hold(uint64_t bytes) {
  if (!is_admitted()) return;
  held_ += bytes;
  buffered_.total += bytes;
  *callers_bytes_ += bytes;
}

Task<> Exchange::begin_body() {
  if (body_began_) co_return;
  body_began_ = Clock::now();
  if (lowercase(head_.field("expect")) == "100-continue" && !head_.is_http_1_0) {
    co_await write("HTTP/1.1 100 Continue\r\n\r\n");
  }
}

Task<std::string> Exchange::read_upload() {
  co_await begin_body();
  const int64_t seconds = kWriteTimeoutFactor * settings_.client_timeout;
  auto bytes = co_await within(seconds * 1s, reader_.body());
  if (!bytes)
    fail(Fault::TooSlow, "the upload stalled for ", seconds,
         " s; check Content-Length and the network");
  co_return std::move(*bytes);
}

Task<std::string> Exchange::read_body() {
  const uint64_t largest = settings_.max_request_mb * kMiB;
  const auto check_size = [&](uint64_t size) {
    if (size <= largest) return;
    fail(Fault::TooLarge, "the request is larger than ", settings_.max_request_mb,
         " MB (max_request_mb); send less, or have that raised");
  };
  check_size(head_.content_length.value_or(0));
  co_await begin_body();
  const Duration timeout = settings_.client_timeout * 1s;
  const auto deadline = body_began_.value_or(Clock::now()) + timeout +
                        static_cast<int64_t>(held_ / kLeastBytesPerSecond) * 1s;
  auto bytes = co_await within(std::min(timeout, deadline - Clock::now()), reader_.body());
  if (!bytes) {
    fail(Fault::TooSlow, "the body stalled for ", settings_.client_timeout,
         " s (client_timeout), or ",
         "came slower than 32 KiB/s; check Content-Length and the network");
  }
  hold(bytes->size());
  check_size(held_);
  if (held_ > kSmallRequest && *callers_bytes_ > largest &&
      buffered_.total > kMostLargeRequests * largest) {
    throw Error(Fault::Busy, "the server holds too many large requests; try again in 2 s", 2);
  }
  co_return std::move(*bytes);
}

std::string Exchange::begin_reply(int status, std::string_view type, http::Fields fields) {
  has_replied_ = true;
  keep_alive_ = keep_alive_ && reader_.is_done();
  fields.insert(fields.end(), {{"Content-Type", std::string(type)},
                               {"Cache-Control", "no-store"},
                               {"X-Content-Type-Options", "nosniff"}});
  if (!keep_alive_) fields.emplace_back("Connection", "close");
  return http::response_head(status, fields);
}

Task<> Exchange::write(std::string_view bytes) {
  const Duration timeout = kWriteTimeoutFactor * settings_.client_timeout * 1s;
  for (size_t at = 0; at < bytes.size(); at += 4 * kChunk) {
    const bool taken =
        co_await within(timeout, connection_.stream().write(bytes.substr(at, 4 * kChunk)));
    if (!taken) fail(Fault::ConnectionLost, "the client stopped reading");
  }
}

Task<> Exchange::reply(int status, std::string_view type, std::string body, http::Fields more) {
  if (status != 204) more.emplace_back("Content-Length", cat(body.size()));
  if (head_.method == "HEAD") body.clear();
  body.insert(0, begin_reply(status, type, std::move(more)));
  hold(body.size());
  co_await write(body);
}

Task<> Exchange::reply_json(int status, const boost::json::value& value, http::Fields more) {
  return reply(status, http::kJson, to_text(value) + '\n', std::move(more));
}

Task<> Exchange::refuse(const Error& error, http::Fields more) {
  if (error.retry_after() > 0) more.emplace_back("Retry-After", cat(error.retry_after()));
  if (error.fault() == Fault::Unauthenticated) more.emplace_back("WWW-Authenticate", "Bearer");
  const bool is_head = error.fault() == Fault::TooLarge && error_;
  return reply_json(is_head ? 431 : http_status_of(error), to_json(error), std::move(more));
}

Task<> Exchange::begin_file(uint64_t size) {
  const http::Fields fields = {{"Content-Length", cat(size)},
                               {"Content-Disposition", "attachment"}};
  const std::string head = begin_reply(200, "application/octet-stream", fields);
  co_await write(head);
}

Task<> Exchange::forward(http::Head request, http::Reader& server, http::ResponseFilter& filter) {
  http::Forwarded outcome;
  const ScopeExit leave([&] {
    has_replied_ = outcome.has_replied;
    keep_alive_ = keep_alive_ && outcome.keeps_client;
  });
  co_await http::forward(std::move(request), reader_, server, filter, outcome);
}

Task<> Exchange::stream(std::string lines, bool is_last, std::string_view type) {
  if (!head_.is_http_1_0) lines = cat(http::chunk(lines), is_last ? http::chunk("") : "");
  if (!has_replied_) {
    http::Fields fields = {{"X-Accel-Buffering", "no"}};  // Asks nginx to pass each line on.
    if (!head_.is_http_1_0) fields.emplace_back("Transfer-Encoding", "chunked");
    lines.insert(0, begin_reply(200, type, std::move(fields)));
  }
  hold(is_last ? lines.size() : 0);
  co_await write(lines);
}

}  // namespace cloche::server
