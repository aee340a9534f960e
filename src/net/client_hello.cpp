#include "net/client_hello.h"

#include <cstdint>

#include "base/text.h"

namespace cloche::net {
namespace {

constexpr size_t kHandshakeRecord = 22;
constexpr size_t kClientHello = 1;

// A read past the end returns what is left, and sets `is_truncated`.
struct Cursor {
  std::string_view rest;
  bool is_truncated = false;

  std::string_view take(size_t size) {
    is_truncated = is_truncated || size > rest.size();
    const auto taken = rest.substr(0, size);
    rest.remove_prefix(taken.size());
    return taken;
  }
  size_t number(size_t width) { return big_endian(take(width)); }
  // Reads a length of `width` bytes, and then that many bytes.
  std::string_view length_prefixed(size_t width) { return take(number(width)); }
};

std::string name_in_body(Cursor body) {
  body.take(2 + 32);        // The version, and the random bytes.
  body.length_prefixed(1);  // The session.
  body.length_prefixed(2);  // The ciphers.
  body.length_prefixed(1);  // The compression methods.
  Cursor extensions{body.length_prefixed(2)};
  std::string name;
  while (!extensions.rest.empty()) {
    const size_t type = extensions.number(2);
    Cursor extension{extensions.length_prefixed(2)};
    if (type != 0) continue;
    Cursor list{extension.length_prefixed(2)};
    if (!name.empty() || list.number(1) != 0) return "";
    name = list.length_prefixed(2);
    if (name.empty() || list.is_truncated || !list.rest.empty() || !extension.rest.empty())
      return "";
  }
  return body.is_truncated || extensions.is_truncated || !body.rest.empty() ? "" : name;
}

}  // namespace

std::optional<std::string> server_name_in(std::string_view records) {
  Cursor input{records};
  std::string message;  // It may be spread over records.
  while (!input.rest.empty()) {
    if (input.number(1) != kHandshakeRecord) return "";
    input.take(2);
    message += input.length_prefixed(2);
    if (input.is_truncated) break;
    Cursor handshake{message};
    if (handshake.number(1) != kClientHello) return "";
    const auto body = handshake.length_prefixed(3);
    if (!handshake.is_truncated) return name_in_body({body});
  }
  return std::nullopt;
}

}  // namespace cloche::net
