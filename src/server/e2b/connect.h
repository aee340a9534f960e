// The Connect protocol, as far as E2B's clients use it with their daemon: JSON, uncompressed.
//
// A plain call is one object in each direction. In a stream, each object has an envelope: a byte of
// flags, and a 32-bit size. The last of a reply's has the flag 2, and holds any error.
#pragma once

#include "server/e2b/request.h"

namespace cloche::server::e2b {

inline constexpr std::string_view kConnectStream = "application/connect+json";

std::string envelope(const boost::json::object& message, bool is_last = false);
// Removes the first message from `bytes`. Nothing if it is not whole. Throws InvalidRequest.
std::optional<boost::json::object> take_message(std::string& bytes);
// With the protocol's name for its kind as the `code`.
boost::json::object connect_error(const Error& error);

class RpcCall {
 public:
  explicit RpcCall(Request& request);

  // The call's next message; nothing at its end. A plain call has one.
  Task<std::optional<boost::json::object>> next();
  Task<> read_fields(const FieldReaders& readers);
  Task<> send(const boost::json::object& message) {
    return request_.send(envelope(message), kConnectStream);
  }
  // Runs `work`, which sends the messages, and ends the stream. `ping` keeps the connection open.
  Task<> stream(Task<> work, boost::json::object ping);

  // For a path of the request.
  [[nodiscard]] std::string resolve(const Field& path) const;

  const Defaults defaults;
  const std::string user;

 private:
  Request& request_;
  std::string buffer_;
};

}  // namespace cloche::server::e2b
