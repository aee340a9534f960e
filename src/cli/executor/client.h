// The command line's client of a server.
#pragma once

#include <boost/json/object.hpp>

#include "api/specs.h"
#include "cli/arguments.h"
#include "config/config.h"
#include "http/address.h"
#include "http/connection.h"
#include "http/message.h"

namespace cloche::cli {

inline constexpr Duration kLongestSilence = 60s;  // The server sends heartbeats.

Error error_in(const boost::json::object& reply);

using OnEvent = std::function<Task<>(boost::json::object& event)>;

// Reads a response's events, and returns the last, its result. Throws the server's error.
// `answered` is set once the response has begun.
Task<boost::json::object> receive_events(Stream& stream, Latch& answered, OnEvent on_event);

// Never returns. A request may take any time to send, but then the server must show signs of life.
Task<> await_answer(Latch& sent, Latch& answered);

// The fields of a run, without the defaults that were not typed. A server lowers its defaults to
// its ceilings, and refuses a value that is past them.
boost::json::object request_for(const RunSpec& spec, const Arguments& arguments);

// Throws InvalidRequest unless `id` can be a part of a route.
void check_id(std::string_view id, std::string_view what);

class Client {
 public:
  Client(const Config& config, const std::string& url);

  Task<std::unique_ptr<http::Connection>> connect() const;
  // For a POST with a chunked body, whose response is a stream of events.
  [[nodiscard]] std::string request_head(std::string_view target, std::string_view type,
                                         std::string_view method = "POST") const;
  // One whole call. `body` gives the request's pieces, and then "".
  Task<boost::json::object> call(std::string head, std::function<std::string()> body,
                                 OnEvent on_event = nullptr) const;
  Task<boost::json::object> post(std::string_view target, const boost::json::object& body,
                                 OnEvent on_event = nullptr) const;
  // A call that has no body.
  Task<boost::json::object> ask(std::string_view method, std::string_view target) const;
  [[noreturn]] void lost(std::string_view cause) const;

 private:
  http::Address address_;
  std::string api_key_;
  http::TlsContext tls_;
};

}  // namespace cloche::cli
