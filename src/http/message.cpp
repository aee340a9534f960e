#include "http/message.h"

#include "base/error.h"

namespace cloche::http {
namespace {

std::string lines_of(const Fields& fields) {
  std::string lines;
  for (const auto& [name, value] : fields) lines += cat(name, ": ", value, "\r\n");
  return lines + "\r\n";
}

}  // namespace

Task<bool> Reader::has_message() {
  if (buffer_.empty()) buffer_ = co_await stream_.read();
  co_return !buffer_.empty();
}

// Parses more of the message, and first reads from the stream if the buffer is not enough.
Task<> Reader::advance() {
  using Outcome = Parser::Outcome;
  const Parser::Step step = buffer_.empty() ? Parser::Step() : parser_->put(buffer_);
  buffer_.erase(0, step.used);
  // Beast's own limit applies to one call, and to the head alone.
  overhead_ = parser_->has_body() ? 0 : overhead_ + step.used;
  if (step.outcome == Outcome::HeadTooLarge ||
      overhead_ + (step.used == 0 ? buffer_.size() : 0) > largest_head_) {
    fail(Fault::TooLarge, "the headers are larger than ", largest_head_, " bytes; send fewer");
  }
  if (step.outcome == Outcome::Malformed) {
    if (kind_ == MessageKind::Response) fail(Fault::ConnectionLost, "its answer is not HTTP");
    fail(Fault::InvalidRequest, "this is not valid HTTP/1.1 (", step.problem, "); ",
         buffer_.starts_with('\x16') ? "this port has no TLS, so use http://" : "check the client");
  }
  if (step.used > 0 || step.outcome == Outcome::Parsed) co_return;
  const std::string bytes = co_await stream_.read();
  buffer_ += bytes;
  if (bytes.empty() && parser_->put("").outcome != Outcome::Parsed)
    fail(Fault::ConnectionLost, "the connection was closed");
}

Task<Head> Reader::head(bool has_body) {
  parser_ = Parser::make(kind_, largest_head_);
  if (!has_body) parser_->expect_no_body();
  overhead_ = 0;
  while (!parser_->has_head()) co_await advance();
  overhead_ = 0;
  Head head = parser_->head();
  if (!head.has_clear_length()) {
    fail(Fault::InvalidRequest, "the body's length is unclear; send either Content-Length or ",
         "Transfer-Encoding: chunked");
  }
  co_return head;
}

Task<std::string> Reader::body() {
  while (!parser_->is_done()) {
    co_await advance();
    if (std::string bytes = parser_->take_body(); !bytes.empty()) co_return bytes;
  }
  co_return "";
}

bool Reader::is_done() const { return parser_ && parser_->is_done(); }

Task<std::string> Reader::raw() {
  co_await has_message();
  co_return std::exchange(buffer_, {});
}

Task<std::string> LineReader::next() {
  for (size_t searched = 0;;) {
    if (searched == 0) buffer_.erase(0, buffer_.find_first_not_of(" \t\r\n"));
    size_t end = buffer_.find('\n', searched);
    if (std::min(end, buffer_.size()) > longest_) {
      fail(Fault::TooLarge, "a line is longer than ", longest_, " bytes; send it in pieces");
    }
    if (end == std::string::npos) {
      const std::string bytes = co_await source_();
      end = searched = buffer_.size();
      buffer_ += bytes;
      if (!bytes.empty()) continue;
    }
    std::string line = std::exchange(buffer_, buffer_.substr(std::min(end + 1, buffer_.size())));
    line.resize(end);
    co_return line;
  }
}

std::string request_head(std::string_view method, std::string_view target, const Fields& fields) {
  return cat(method, ' ', target, " HTTP/1.1\r\n", lines_of(fields));
}

std::string response_head(int status, const Fields& fields) {
  return cat("HTTP/1.1 ", status, ' ', reason_phrase(status), "\r\n", lines_of(fields));
}

std::string chunk(std::string_view bytes) {
  std::array<char, 16> digits{};
  const char* end = std::to_chars(digits.begin(), digits.end(), bytes.size(), 16).ptr;
  return cat(std::string_view(digits.data(), end), "\r\n", bytes, "\r\n");
}

}  // namespace cloche::http
