// Reads and writes HTTP/1.1 messages on a stream.
#pragma once

#include <functional>
#include <vector>

#include "http/parser.h"
#include "io/stream.h"

namespace cloche::http {

inline constexpr std::string_view kJson = "application/json";
inline constexpr std::string_view kJsonLines = "application/x-ndjson";

// Reads one message after another. A malformed one throws InvalidRequest or TooLarge, and one that
// is cut short ConnectionLost.
class Reader {
 public:
  Reader(Stream& stream, MessageKind kind, size_t largest_head = kLargestHead)
      : stream_(stream), kind_(kind), largest_head_(largest_head) {}

  // Waits for the first byte of the next message. False if the connection ends instead.
  Task<bool> has_message();
  // `has_body` is false for the response to a HEAD request.
  Task<Head> head(bool has_body = true);
  // The next bytes of the body; "" at its end.
  Task<std::string> body();
  // True when all of the message has been read.
  [[nodiscard]] bool is_done() const;
  // The next bytes of a connection that has switched to another protocol; "" at its end.
  Task<std::string> raw();
  [[nodiscard]] Stream& stream() const { return stream_; }

 private:
  Task<> advance();

  Stream& stream_;
  MessageKind kind_;
  size_t largest_head_;
  std::string buffer_;
  size_t overhead_ = 0;  // Bytes parsed since the last of the body.
  std::unique_ptr<Parser> parser_;
};

// Splits a body into lines.
class LineReader {
 public:
  // `source` gives the next bytes, and "" at the end. A line longer than `longest` throws TooLarge.
  LineReader(std::function<Task<std::string>()> source, size_t longest)
      : source_(std::move(source)), longest_(longest) {}

  // The next line that is not blank; "" at the end.
  Task<std::string> next();

 private:
  std::function<Task<std::string>()> source_;
  size_t longest_;
  std::string buffer_;
};

using Fields = std::vector<std::pair<std::string_view, std::string>>;

// The values must be our own, or have been checked.
std::string request_head(std::string_view method, std::string_view target, const Fields& fields);
std::string response_head(int status, const Fields& fields);
// A piece of a chunked body. An empty one ends the body.
std::string chunk(std::string_view bytes);

}  // namespace cloche::http
