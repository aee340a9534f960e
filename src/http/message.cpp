#include "http/message.h"

#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include "base/error.h"

namespace cloche::http {

namespace beast = boost::beast::http;
using ErrorCode = boost::system::error_code;

class Reader::Parser {
 public:
  virtual ~Parser() = default;
  // Returns how much of `bytes` it has used. No bytes means that the connection has ended.
  virtual size_t put(std::string_view bytes, ErrorCode& error) = 0;
  [[nodiscard]] virtual bool has_head() const = 0;
  [[nodiscard]] virtual bool is_done() const = 0;
  [[nodiscard]] virtual Head head() const = 0;
  [[nodiscard]] virtual bool has_body() const = 0;
  virtual std::string take_body() = 0;
};

namespace {

template <bool kIsRequest>
class BeastParser final : public Reader::Parser {
 public:
  BeastParser() {
    parser_.header_limit(kLargestHead);
    parser_.body_limit(UINT64_MAX);
  }

  size_t put(std::string_view bytes, ErrorCode& error) override {
    if (!bytes.empty()) return parser_.put(boost::asio::buffer(bytes.data(), bytes.size()), error);
    if (parser_.got_some()) parser_.put_eof(error);
    return 0;
  }
  [[nodiscard]] bool has_head() const override { return parser_.is_header_done(); }
  [[nodiscard]] bool is_done() const override { return parser_.is_done(); }
  [[nodiscard]] bool has_body() const override { return !parser_.get().body().empty(); }
  std::string take_body() override { return std::exchange(parser_.get().body(), {}); }

  [[nodiscard]] Head head() const override {
    const auto& message = parser_.get();
    Head head{.is_old = message.version() < 11, .keep_alive = parser_.keep_alive()};
    if constexpr (kIsRequest) {
      head.method = std::string(message.method_string());
      head.target = std::string(message.target());
    } else {
      head.status = static_cast<int>(message.result_int());
    }
    if (const auto length = parser_.content_length()) head.content_length = *length;
    for (const auto& field : message) {
      const auto [entry, is_new] =
          head.fields.try_emplace(lowercase(std::string(field.name_string())));
      entry->second += (is_new ? "" : ", ") + std::string(field.value());
    }
    return head;
  }

 private:
  beast::parser<kIsRequest, beast::string_body> parser_;
};

std::string lines_of(const Fields& fields) {
  std::string lines;
  for (const auto& [name, value] : fields) lines += cat(name, ": ", value, "\r\n");
  return lines + "\r\n";
}

}  // namespace

std::string Head::field(const std::string& name) const {
  const auto found = fields.find(name);
  return found == fields.end() ? "" : found->second;
}

std::string Head::media_type() const {
  return lowercase(trim(split(field("content-type"), ';')[0]));
}

Reader::Reader(Socket& socket, Kind kind) : socket_(socket), kind_(kind) {}
Reader::~Reader() = default;

Task<bool> Reader::has_message() {
  if (buffer_.empty()) buffer_ = co_await socket_.read();
  co_return !buffer_.empty();
}

// Parses some more, and reads first if it must.
Task<> Reader::advance() {
  ErrorCode error = beast::error::need_more;
  size_t used = 0;
  try {
    if (!buffer_.empty()) buffer_.erase(0, used = parser_->put(buffer_, error));
  } catch (const std::length_error&) {
    error = beast::error::header_limit;
  }
  // Beast's own limit applies to one call, and to the head alone.
  overhead_ += used;
  if (parser_->has_body()) overhead_ = 0;
  if (error == beast::error::header_limit ||
      overhead_ + (used == 0 ? buffer_.size() : 0) > kLargestHead) {
    fail(Fault::TooLarge, "the headers are larger than ", kLargestHead, " bytes; send fewer");
  }
  if (error && error != beast::error::need_more) {
    if (kind_ == Kind::Responses) fail(Fault::ConnectionLost, "its answer is not HTTP");
    fail(Fault::InvalidRequest, "this is not valid HTTP/1.1 (", error.message(), "); ",
         buffer_.starts_with('\x16') ? "this port has no TLS, so use http://" : "check the client");
  }
  if (used > 0 || !error) co_return;
  const std::string bytes = co_await socket_.read();
  buffer_ += bytes;
  if (!bytes.empty()) co_return;
  parser_->put("", error);
  if (error) fail(Fault::ConnectionLost, "the connection was closed");
}

Task<Head> Reader::head() {
  if (kind_ == Kind::Requests) {
    parser_ = std::make_unique<BeastParser<true>>();
  } else {
    parser_ = std::make_unique<BeastParser<false>>();
  }
  overhead_ = 0;
  while (!parser_->has_head()) co_await advance();
  overhead_ = 0;
  Head head = parser_->head();
  // If a proxy took the body's end to be elsewhere, the rest could pass for another request.
  if (head.fields.contains("transfer-encoding") &&
      (lowercase(head.field("transfer-encoding")) != "chunked" || head.is_old ||
       head.fields.contains("content-length"))) {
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
  const std::string reason(beast::obsolete_reason(static_cast<beast::status>(status)));
  return cat("HTTP/1.1 ", status, ' ', reason, "\r\n", lines_of(fields));
}

std::string chunk(std::string_view bytes) {
  std::array<char, 16> digits{};
  const char* end = std::to_chars(digits.begin(), digits.end(), bytes.size(), 16).ptr;
  return cat(std::string_view(digits.data(), end), "\r\n", bytes, "\r\n");
}

}  // namespace cloche::http
