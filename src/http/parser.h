// Parses one HTTP/1.1 message, without any input or output of its own. Beast does the work, and is
// seen by parser.cpp alone.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.h"

namespace cloche::http {

inline constexpr size_t kLargestHead = 16 * kKiB;

struct Head {
  std::string method, target;  // Of a request.
  int status = 0;              // Of a response.
  bool is_http_1_0 = false;
  bool keep_alive = false;
  std::optional<uint64_t> content_length;
  std::map<std::string, std::string> fields;  // By lower-case name. Repeats are joined by commas.
  std::vector<std::pair<std::string, std::string>> lines;  // The same fields, as they were sent.

  // These two change only `lines`. The first takes a name in lower case.
  void remove_lines(std::string_view name);
  void replace_lines(std::string_view name, std::string value);

  // "" if it is absent.
  [[nodiscard]] std::string field(const std::string& name) const;
  // False if a proxy and a server could take the body to end in different places, so that the rest
  // would pass for another request.
  [[nodiscard]] bool has_clear_length() const;
  // The Content-Type, without its parameters.
  [[nodiscard]] std::string media_type() const;
};

enum class MessageKind : uint8_t { Request, Response };

class Parser {
 public:
  enum class Outcome : uint8_t { Parsed, NeedsMore, HeadTooLarge, Malformed };
  struct Step {
    Outcome outcome = Outcome::NeedsMore;
    size_t used = 0;
    std::string problem;  // If it is malformed.
  };

  static std::unique_ptr<Parser> make(MessageKind kind, size_t largest_head = kLargestHead);
  virtual ~Parser() = default;

  // For the response to a HEAD request. Call this first.
  virtual void expect_no_body() = 0;
  // Parses the head, a piece of the body, or the line between two chunks. No bytes means that the
  // connection has ended.
  virtual Step put(std::string_view bytes) = 0;
  [[nodiscard]] virtual bool has_head() const = 0;
  [[nodiscard]] virtual Head head() const = 0;
  [[nodiscard]] virtual bool has_body() const = 0;
  virtual std::string take_body() = 0;
  [[nodiscard]] virtual bool is_done() const = 0;
};

std::string_view reason_phrase(int status);

}  // namespace cloche::http
