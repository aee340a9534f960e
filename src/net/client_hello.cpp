#include "net/client_hello.h"

#include <cstdint>

namespace cloche::net {
namespace {

constexpr size_t kHandshakeRecord = 22;
constexpr size_t kClientHello = 1;

// Reading past the end gives nothing, and is remembered.
struct Cursor {
  std::string_view rest;
  bool is_short = false;

  std::string_view take(size_t size) {
    is_short = is_short || size > rest.size();
    const auto taken = rest.substr(0, size);
    rest.remove_prefix(taken.size());
    return taken;
  }
  size_t number(size_t width) {
    size_t value = 0;
    for (const uint8_t byte : take(width)) value = (value << 8U) | byte;
    return value;
  }
  // Bytes that follow their own count.
  std::string_view counted(size_t width) { return take(number(width)); }
};

std::string name_in_body(Cursor body) {
  body.take(2 + 32);  // The version, and the random bytes.
  body.counted(1);    // The session.
  body.counted(2);    // The ciphers.
  body.counted(1);    // The compression methods.
  Cursor extensions{body.counted(2)};
  std::string name;
  while (!extensions.rest.empty()) {
    const size_t type = extensions.number(2);
    Cursor extension{extensions.counted(2)};
    if (type != 0) continue;
    Cursor list{extension.counted(2)};
    if (!name.empty() || list.number(1) != 0) return "";
    name = list.counted(2);
    if (name.empty() || list.is_short || !list.rest.empty() || !extension.rest.empty()) return "";
  }
  return body.is_short || extensions.is_short || !body.rest.empty() ? "" : name;
}

}  // namespace

std::optional<std::string> server_name_in(std::string_view records) {
  Cursor input{records};
  std::string message;  // It may be spread over records.
  while (!input.rest.empty()) {
    if (input.number(1) != kHandshakeRecord) return "";
    input.take(2);
    message += input.counted(2);
    if (input.is_short) break;
    Cursor handshake{message};
    if (handshake.number(1) != kClientHello) return "";
    const auto body = handshake.counted(3);
    if (!handshake.is_short) return name_in_body({body});
  }
  return std::nullopt;
}

}  // namespace cloche::net
