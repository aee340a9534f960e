#include "server/e2b/connect.h"

#include "api/validation.h"
#include "base/base64.h"

namespace cloche::server::e2b {
namespace {

namespace json = boost::json;

constexpr size_t kEnvelopeSize = 5;
constexpr size_t kLargestMessage = 16 * kMiB;
constexpr size_t kLargestStreamed =
    256 * kKiB;  // The server's count of buffered bytes omits these.
constexpr Duration kPingInterval = 30s;
// The clients look for these words.
constexpr std::string_view kGone =
    "the sandbox was killed or reached its end of life, and so was not found: ";

// It is the name in Basic credentials.
std::string user_in(const http::Head& head, const Defaults& defaults) {
  const std::string field = head.field("authorization");
  const std::string pair = from_base64(split(field, ' ').back()).value_or("");
  const std::string name = pair.substr(0, pair.rfind(':'));
  return name.empty() ? defaults.user : name;
}

std::string_view code_of(const Error& error) {
  if (error.system_error() == ETIMEDOUT) return "deadline_exceeded";
  if (error.system_error() == EACCES || error.system_error() == EPERM) return "permission_denied";
  if (error.system_error() == EEXIST) return "already_exists";
  switch (http_status_of(error)) {
    case 400:
    case 409:
    case 413: return "invalid_argument";
    case 401: return "unauthenticated";
    case 403: return "permission_denied";
    case 404: return "not_found";
    case 429: return "resource_exhausted";
    case 503: return "unavailable";
    default: return "internal";
  }
}

Task<> fail_once_paused(const Session& session) {
  while (!session.sandbox().is_paused() || !is_paused(session.info())) co_await sleep_for(1s);
  fail(Fault::ShuttingDown, "the sandbox was paused; connect to it again");
}

}  // namespace

std::string envelope(const json::object& message, bool is_last) {
  const std::string text = to_text(message);
  std::string bytes(1, is_last ? '\2' : '\0');
  for (const unsigned shift : {24U, 16U, 8U, 0U}) bytes += static_cast<char>(text.size() >> shift);
  return bytes + text;
}

std::optional<json::object> take_message(std::string& bytes) {
  if (bytes.size() < kEnvelopeSize) return std::nullopt;
  const size_t size = big_endian(bytes.substr(1, 4));
  if (bytes[0] != 0 || size > kLargestMessage)
    refuse("a message is compressed, or larger than ", kLargestMessage / kMiB,
           " MiB; send plain JSON, in smaller pieces");
  if (bytes.size() < kEnvelopeSize + size) return std::nullopt;
  json::object message = parse_object(std::string_view(bytes).substr(kEnvelopeSize, size));
  bytes.erase(0, kEnvelopeSize + size);
  return message;
}

json::object connect_error(const Error& error) {
  return {{"code", code_of(error)}, {"message", to_utf8(error.what())}};
}

RpcCall::RpcCall(Request& request)
    : defaults(Annotation::of(request.session->spec()).defaults),
      user(user_in(request.exchange.head(), defaults)),
      request_(request) {
  const std::string type = request.exchange.head().media_type();
  if (type != kConnectStream && type != http::kJson)
    refuse("Cloche serves E2B's calls only as JSON, and this one is ", quote(type),
           "; use a current SDK");
  check_login({.root = request.session->spec().sandbox.root, .user = user});
}

Task<std::optional<json::object>> RpcCall::next() {
  while (true) {
    if (auto message = take_message(buffer_)) co_return message;
    const std::string bytes = co_await request_.exchange.read_stream();
    if (bytes.empty() && !buffer_.empty()) refuse("a message is cut short; send it again");
    if (bytes.empty()) co_return std::nullopt;
    if (buffer_.size() > kLargestStreamed)
      refuse("a message is over ", kLargestStreamed / kKiB, " KiB; send it in smaller pieces");
    buffer_ += bytes;
  }
}

Task<> RpcCall::read_fields(const FieldReaders& readers) {
  if (request_.exchange.head().media_type() == http::kJson)
    co_return co_await request_.read_fields(readers);
  std::string bytes = co_await request_.read_text();
  const auto message = take_message(bytes);
  if (!message || !bytes.empty()) refuse("the call must have one whole message; send it again");
  cloche::read_fields(*message, readers);
}

// A server that stops only breaks the connection, since the client can connect to the process
// again.
Task<> RpcCall::stream(Task<> work, json::object ping) {
  json::object last;
  auto pinging = either(request_.keep_alive(envelope(ping), kConnectStream, kPingInterval),
                        fail_once_paused(*request_.session));
  try {
    co_await request_.watching(
        request_.unless_stopped(either(std::move(work), std::move(pinging))));
  } catch (const Error& error) {
    const bool has_ended = error.fault() == Fault::SessionEnded;
    if (error.fault() == Fault::ConnectionLost || (has_ended && request_.service.is_draining))
      throw;
    last["error"] =
        connect_error(has_ended ? Error(Fault::ShuttingDown, cat(kGone, error.what())) : error);
  }
  co_await request_.send(envelope(last, true), kConnectStream, true);
}

std::string RpcCall::resolve(const Field& path) const {
  if (!path.text().empty()) check_guest_path(path.name, path.text());
  return wire::in_guest(path.text(), folders_of(defaults, user));
}

}  // namespace cloche::server::e2b
