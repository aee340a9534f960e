// One request and its response, within bounds on size and time.
#pragma once

#include <boost/json/value.hpp>

#include "base/error.h"
#include "config/config.h"
#include "http/connection.h"
#include "http/forward.h"

namespace cloche::server {

// The bytes of known callers' requests and responses that are in memory.
struct Buffered {
  uint64_t total = 0;
  std::map<std::string, uint64_t> by_caller;
};

int http_status_of(const Error& error);

class Exchange {
 public:
  Exchange(http::Connection& connection, http::Reader& reader, const Config::Service& settings,
           Buffered& buffered, std::function<void(const std::string&)> on_admission)
      : connection_(connection),
        reader_(reader),
        settings_(settings),
        buffered_(buffered),
        on_admission_(std::move(on_admission)) {}
  Exchange(const Exchange&) = delete;
  ~Exchange();

  // Records who is calling. Call this before reading the body. `on_admission` may throw.
  void admit(const std::string& caller);
  [[nodiscard]] bool is_admitted() const { return callers_bytes_ != nullptr; }

  // If the head is malformed or late, `error` returns the problem.
  Task<> read_head();
  [[nodiscard]] const std::optional<Error>& error() const { return error_; }
  [[nodiscard]] const http::Head& head() const { return head_; }
  [[nodiscard]] std::string_view path() const { return split(head_.target, '?')[0]; }
  // A segment of the path, counted from 0.
  [[nodiscard]] std::string_view segment(size_t index) const {
    return split(path(), '/').at(index + 1);
  }
  [[nodiscard]] const http::Connection& connection() const { return connection_; }

  // The next bytes of a body that is kept in memory; "" at the end. It throws TooLarge, TooSlow or
  // Busy.
  Task<std::string> read_body();
  // The same for a body that is passed on, and so may be of any size and speed.
  Task<std::string> read_stream() { return reader_.body(); }
  // Like `read_stream`, but throws TooSlow after a long pause.
  Task<std::string> read_upload();

  // Writes throw ConnectionLost if the client has gone, or stops reading.
  Task<> reply(int status, std::string_view type, std::string body, http::Fields more = {});
  Task<> reply_json(int status, const boost::json::value& value, http::Fields more = {});
  Task<> refuse(const Error& error, http::Fields more = {});
  // The next part of a response whose size is not known.
  Task<> stream(std::string lines, bool is_last, std::string_view type = http::kJsonLines);

  // Begins a response of so many bytes, which must then be written.
  Task<> begin_file(uint64_t size);
  Task<> write(std::string_view bytes);

  // Answers with the response that `server` gives to `request`, which is this one, edited.
  Task<> forward(http::Head request, http::Reader& server, http::ResponseFilter& filter);

  [[nodiscard]] bool has_replied() const { return has_replied_; }
  void close_afterwards() { keep_alive_ = false; }
  [[nodiscard]] bool keeps_alive() const { return keep_alive_; }

  std::vector<std::string_view> known_parameters;  // The query parameters that the route accepts.

 private:
  std::string begin_reply(int status, std::string_view type, http::Fields fields);
  Task<> begin_body();
  void hold(uint64_t bytes);

  http::Connection& connection_;
  http::Reader& reader_;
  const Config::Service& settings_;
  Buffered& buffered_;
  std::function<void(const std::string&)> on_admission_;
  uint64_t* callers_bytes_ = nullptr;
  http::Head head_;
  std::optional<Error> error_;
  uint64_t held_ = 0;
  std::optional<Clock::time_point> body_began_;
  bool has_replied_ = false;
  bool keep_alive_ = false;
};

}  // namespace cloche::server
