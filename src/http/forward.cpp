#include "http/forward.h"

#include "base/error.h"
#include "io/async.h"

namespace cloche::http {
namespace {

// The fields that describe one connection, or the framing of a message on it.
constexpr auto kHopByHop = std::to_array<std::string_view>(
    {"connection", "content-length", "keep-alive", "proxy-connection", "te", "trailer",
     "transfer-encoding", "upgrade"});

Fields end_to_end_fields(Head& head) {
  for (const std::string_view name : kHopByHop) head.remove_lines(name);
  Fields fields(head.lines.begin(), head.lines.end());
  if (head.content_length) fields.emplace_back("Content-Length", cat(*head.content_length));
  return fields;
}

void add_upgrade(Fields& fields) {
  fields.insert(fields.end(), {{"Connection", "Upgrade"}, {"Upgrade", "websocket"}});
}

class Forwarder {
 public:
  Forwarder(Head request, Reader& client, Reader& server, ResponseFilter& filter,
            Forwarded& outcome)
      : request_(std::move(request)),
        client_(client),
        server_(server),
        filter_(filter),
        outcome_(outcome) {}

  Task<> run() {
    co_await either(send_request(), receive_response());
    if (has_switched_) co_return co_await either(relay_to_server(), relay_to_client());
    const bool is_whole = is_sent_ && client_.is_done();
    outcome_.keeps_client = is_whole && wants_keep_alive();
    outcome_.keeps_server = is_whole && server_keeps_alive_;
  }

 private:
  [[nodiscard]] bool wants_keep_alive() const {
    return request_.keep_alive && !request_.is_http_1_0;
  }

  // It never returns. A server may answer, and close, before it has read the whole request.
  Task<> send_request() {
    const bool is_chunked = request_.fields.contains("transfer-encoding");
    Fields fields = end_to_end_fields(request_);
    if (is_chunked) fields.emplace_back("Transfer-Encoding", "chunked");
    if (wants_websocket_) add_upgrade(fields);
    std::string bytes = request_head(request_.method, request_.target, fields);
    for (bool is_last = client_.is_done();;) {
      const bool is_taken = co_await survives(server_.stream().write(bytes));
      is_sent_ = is_taken && is_last;
      if (!is_taken || is_last) break;
      bytes = co_await client_.body();
      is_last = is_chunked ? bytes.empty() : client_.is_done();
      if (is_chunked) bytes = chunk(bytes);
    }
    if (is_sent_) {
      const bool has_more = co_await client_.has_message();
      if (!has_more) fail(Fault::ConnectionLost, "the client hung up");
    }
    co_await forever();
  }

  Task<> receive_response() {
    const bool has_body = request_.method != "HEAD";
    Head response;
    do {  // NOLINT(*-avoid-do-while)
      response = co_await server_.head(has_body);
      has_switched_ = response.status == 101;
      if (has_switched_ && !wants_websocket_)
        fail(Fault::ConnectionLost, "the server switched protocols unasked");
      co_await send_head(response);
    } while (response.status < 200 && !has_switched_);
    if (has_switched_) co_return;
    server_keeps_alive_ = response.keep_alive;
    const bool is_chunked = needs_chunks(response);
    for (bool is_last = server_.is_done(); !is_last;) {
      std::string bytes = co_await server_.body();
      is_last = bytes.empty();
      bytes = filter_.pass(std::move(bytes));
      if (is_chunked) bytes = cat(bytes.empty() ? "" : chunk(bytes), is_last ? chunk("") : "");
      if (!bytes.empty()) co_await client_.stream().write(bytes);
    }
  }

  [[nodiscard]] bool needs_chunks(const Head& response) const {
    return !server_.is_done() && !response.content_length && !request_.is_http_1_0;
  }

  Task<> send_head(Head& response) {
    const bool is_final = response.status >= 200;
    if (!is_final && request_.is_http_1_0) co_return;
    filter_.edit(response);
    Fields fields = end_to_end_fields(response);
    if (has_switched_) add_upgrade(fields);
    if (needs_chunks(response)) fields.emplace_back("Transfer-Encoding", "chunked");
    if (is_final && !(wants_keep_alive() && client_.is_done()))
      fields.emplace_back("Connection", "close");
    outcome_.has_replied = is_final || has_switched_;
    const std::string text = response_head(response.status, fields);
    co_await client_.stream().write(text);
  }

  Task<> relay_to_server() {
    while (true) {
      const std::string bytes = co_await client_.raw();
      if (bytes.empty()) co_return;
      co_await server_.stream().write(bytes);
    }
  }

  Task<> relay_to_client() {
    for (bool is_last = false; !is_last;) {
      std::string bytes = co_await server_.raw();
      is_last = bytes.empty();
      bytes = filter_.pass(std::move(bytes));
      if (!bytes.empty()) co_await client_.stream().write(bytes);
    }
  }

  Head request_;
  Reader &client_, &server_;
  ResponseFilter& filter_;
  Forwarded& outcome_;
  bool wants_websocket_ = lowercase(request_.field("upgrade")) == "websocket" &&
                          !request_.is_http_1_0 && client_.is_done();
  bool is_sent_ = false, has_switched_ = false, server_keeps_alive_ = false;
};

}  // namespace

Task<> forward(Head request, Reader& client, Reader& server, ResponseFilter& filter,
               Forwarded& outcome) {
  Forwarder forwarder(std::move(request), client, server, filter, outcome);
  co_await forwarder.run();
}

}  // namespace cloche::http
