// HTTP/1.1 messages on a socket. Beast parses them, and is seen by message.cpp alone.
#pragma once

#include <map>

#include "http/socket.h"

namespace cloche::http {

inline constexpr std::string_view kJson = "application/json";
inline constexpr std::string_view kJsonLines = "application/x-ndjson";
inline constexpr size_t kLargestHead = 16 * kKiB;

struct Head {
  std::string method, target;  // Of a request.
  int status = 0;              // Of a response.
  bool is_old = false;         // HTTP/1.0.
  bool keep_alive = false;
  std::optional<uint64_t> content_length;
  std::map<std::string, std::string> fields;  // By lower-case name. Repeats are joined by commas.

  // "" if it is absent.
  [[nodiscard]] std::string field(const std::string& name) const;
  // The Content-Type, without its parameters.
  [[nodiscard]] std::string media_type() const;
};

// Reads one message after another. A malformed one throws InvalidRequest or TooLarge, and one that
// is cut short ConnectionLost.
class Reader {
 public:
  enum class Kind : uint8_t { Requests, Responses };
  Reader(Socket& socket, Kind kind);
  ~Reader();

  // Waits for the first byte of the next message. False if the connection ends instead.
  Task<bool> has_message();
  Task<Head> head();
  // The next bytes of the body; "" at its end.
  Task<std::string> body();
  // True when all of the message has been read.
  [[nodiscard]] bool is_done() const;

  class Parser;

 private:
  Task<> advance();

  Socket& socket_;
  Kind kind_;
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
