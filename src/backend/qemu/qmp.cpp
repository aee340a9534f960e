#include "backend/qemu/qmp.h"

#include <sys/socket.h>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "base/descriptors.h"
#include "base/error.h"

namespace cloche::backend::qemu {
namespace {

namespace json = boost::json;

[[noreturn]] void stopped() { fail(Fault::BootFailed, "QEMU stopped"); }

}  // namespace

Qmp::Qmp(Fd socket) : socket_(std::move(socket)) { send("qmp_capabilities"); }

void Qmp::send(std::string_view command, std::string_view arguments, int fd) {
  std::string line = cat(R"({"execute":")", command, R"(","arguments":)", arguments, '}');
  // A few short commands always fit in the socket's buffer. If QEMU has gone, `receive` says so.
  if (fd >= 0) {
    send_descriptors(socket_.get(), std::array{fd}, std::move(line), MSG_DONTWAIT);
  } else {
    ::send(socket_.get(), line.data(), line.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  }
  ++unanswered_;
}

Task<json::object> Qmp::receive() {
  size_t end = 0;
  while ((end = input_.find('\n')) == std::string::npos) {
    const std::string more = co_await read_next(socket_.get());
    if (more.empty() || input_.size() > kMiB) stopped();
    input_ += more;
  }
  json::error_code malformed;
  json::value message = json::parse(std::string_view(input_).substr(0, end), malformed);
  input_.erase(0, end + 1);
  if (!message.is_object()) stopped();
  const auto* error = message.get_object().if_contains("error");
  if (error != nullptr || message.get_object().contains("return")) --unanswered_;
  if (error != nullptr)
    fail(Fault::BootFailed, "QEMU refused a command: ", printable(json::serialize(*error)));
  co_return std::move(message.get_object());
}

Task<json::object> Qmp::answer() {
  json::object last;
  while (unanswered_ > 0) last = co_await receive();
  const auto* value = last["return"].if_object();
  co_return value != nullptr ? *value : json::object();
}

Task<> Qmp::until_event(std::string name) {
  json::object message;
  while (message["event"] != name.c_str()) message = co_await receive();
}

}  // namespace cloche::backend::qemu
