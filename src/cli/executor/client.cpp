#include "cli/executor/client.h"

#include "api/json/exact.h"
#include "api/json/fields.h"
#include "api/json/values.h"
#include "image/recipe.h"

namespace cloche::cli {
namespace {

namespace json = boost::json;

constexpr size_t kLongestEventLine = 2047 * kMiB;

[[noreturn]] void fail_as_silent() {
  fail(Fault::ConnectionLost, "it was silent for ", kLongestSilence / 1s, " s");
}

Task<std::string> read_promptly(http::Reader& reader) {
  auto bytes = co_await within(kLongestSilence, reader.body());
  if (!bytes) fail_as_silent();
  co_return std::move(*bytes);
}

Task<> send_request(Stream& stream, std::string head, std::function<std::string()> body,
                    Latch& sent) {
  try {
    co_await stream.write(head);
    for (bool has_ended = false; !has_ended;) {
      const std::string piece = body();
      has_ended = piece.empty();
      const std::string chunk = http::chunk(piece);
      co_await stream.write(chunk);
    }
  } catch (const Error& error) {
    if (error.fault() != Fault::ConnectionLost) throw;  // Else the reply tells why.
  }
  sent.set();
  co_await forever();
}

}  // namespace

Error error_in(const json::object& reply) {
  const json::object& error = reply.at("error").as_object();
  const auto* wait = error.if_contains("retry_after");
  return {find_fault(error.at("code").as_string()).value_or(Fault::HostFailure),
          printable(error.at("message").as_string(), kKiB), wait != nullptr ? wait->as_int64() : 0};
}

Task<json::object> receive_events(Stream& stream, Latch& answered, OnEvent on_event) {
  http::Reader reader(stream, http::MessageKind::Response);
  const http::Head head = co_await reader.head();
  answered.set();
  if (head.media_type() != http::kJson && head.media_type() != http::kJsonLines)
    fail(Fault::ConnectionLost, "it answered with HTTP ", head.status, ", and not as Cloche does");
  http::LineReader lines([&] { return read_promptly(reader); }, kLongestEventLine);
  while (true) {
    const std::string line = co_await lines.next();
    if (line.empty()) fail(Fault::ConnectionLost, "the reply was cut short");
    json::value parsed = parse_exactly(line, kDeepestDisplay + 2);  // A result lists displays.
    if (!parsed.is_object()) fail(Fault::ConnectionLost, "it answered, and not as Cloche does");
    json::object event = std::move(parsed.get_object());
    if (event.contains("error")) throw error_in(event);
    if (event.at("event") == "result") co_return event;
    if (on_event) co_await on_event(event);
  }
}

Task<> await_answer(Latch& sent, Latch& answered) {
  co_await sent.wait();
  const bool in_time = co_await within(kLongestSilence, answered.wait());
  if (!in_time) fail_as_silent();
  co_await forever();
}

json::object request_for(const RunSpec& spec, const Arguments& arguments) {
  json::object body = to_json(spec);
  const RunSpec usual;
  if (!arguments.timeout && spec.exec.timeout == usual.exec.timeout) body.erase("timeout");
  if (!arguments.memory && spec.sandbox.memory_mb == usual.sandbox.memory_mb)
    body.erase("memory_mb");
  if (!arguments.disk && spec.sandbox.disk_mb == usual.sandbox.disk_mb) body.erase("disk_mb");
  if (image::is_recipe_file(spec.sandbox.image))
    body["image"] = fs::absolute(spec.sandbox.image).native();
  return body;
}

Client::Client(const Config& config, const std::string& url)
    : address_(http::Address::parse(url, "url (CLOCHE_URL)")), api_key_(config.api_key) {
  if (address_.tls)
    tls_ = http::client_tls({config.client.cert, config.client.cert_key, config.client.ca});
}

Task<std::unique_ptr<http::Connection>> Client::connect() const {
  Fd socket = co_await http::connect(address_);
  auto connection = std::make_unique<http::Connection>(std::move(socket));
  connection->stream().reset();
  if (!tls_) co_return connection;
  try {
    const bool in_time =
        co_await within(kLongestSilence, connection->start_tls(tls_).connect(address_.host));
    if (!in_time) fail(Fault::ConnectionLost, "no answer");
  } catch (const Error& error) {
    fail(Fault::Unreachable, "cannot set up TLS with ", printable(address_.url()), ": ",
         error.what(), "; check CLOCHE_URL, CLOCHE_CA and CLOCHE_CERT");
  }
  co_return connection;
}

std::string Client::request_head(std::string_view target, std::string_view type,
                                 std::string_view method) const {
  http::Fields fields = {{"Host", address_.authority()},
                         {"Content-Type", std::string(type)},
                         {"Accept", std::string(http::kJsonLines)},
                         {"Transfer-Encoding", "chunked"},
                         {"Connection", "close"}};
  if (!api_key_.empty()) fields.emplace_back("Authorization", "Bearer " + api_key_);
  return http::request_head(method, cat(address_.prefix, target), fields);
}

Task<json::object> Client::call(std::string head, std::function<std::string()> body,
                                OnEvent on_event) const {
  const auto connection = co_await connect();
  Stream& stream = connection->stream();
  Latch sent;
  Latch answered;
  json::object result;
  try {
    co_await either(assign(result, receive_events(stream, answered, std::move(on_event))),
                    either(send_request(stream, std::move(head), std::move(body), sent),
                           await_answer(sent, answered)));
  } catch (const Error& error) {
    if (error.fault() == Fault::ConnectionLost) lost(error.what());
    throw;
  }
  co_return result;
}

Task<json::object> Client::post(std::string_view target, const json::object& body,
                                OnEvent on_event) const {
  return call(
      request_head(target, http::kJson),
      [text = to_text(body)]() mutable { return std::exchange(text, {}); }, std::move(on_event));
}

Task<json::object> Client::ask(std::string_view method, std::string_view target) const {
  return call(request_head(target, http::kJson, method), [] { return ""; });
}

void check_id(std::string_view id, std::string_view what) {
  if (id.empty() || !is_made_of(id, "-_"))
    refuse(quote(id), " is not the id of ", what, "; see `cloche ps`");
}

void Client::lost(std::string_view cause) const {
  fail(Fault::ConnectionLost, "lost the server ", printable(address_.url()), ": ", cause,
       "; the code may have run, so check CLOCHE_URL and the server's log");
}

}  // namespace cloche::cli
