#include <boost/json/parse.hpp>

#include "cli/console.h"
#include "cli/executor.h"
#include "engine/json.h"
#include "engine/request_json.h"
#include "http/address.h"
#include "http/message.h"
#include "image/recipe.h"
#include "wire/pattern.h"

namespace cloche::cli {
namespace {

namespace json = boost::json;

constexpr size_t kLongestLine = 2047 * kMiB;
constexpr Duration kLongestSilence = 60s;  // The server sends heartbeats.
constexpr Duration kLongestRetries = 10min;

Error error_in(const json::object& reply) {
  const json::object& error = reply.at("error").as_object();
  const auto* wait = error.if_contains("retry_after");
  return {find_fault(error.at("code").as_string()).value_or(Fault::HostFailure),
          printable(error.at("message").as_string(), kKiB), wait != nullptr ? wait->as_int64() : 0};
}

// One POST /execute. Stdin goes up and events come down at the same time.
class Call {
 public:
  Call(http::Socket& socket, const Request& request, Streams& streams)
      : socket_(socket), request_(request), streams_(streams) {}

  Task<json::object> run(std::string opening) {
    json::object result;
    co_await either(assign(result, receive()), either(send(std::move(opening)), await_answer()));
    co_return result;
  }

  // A pipe cannot be read twice.
  bool can_repeat() { return !has_read_input_ || streams_.rewind_input(); }

 private:
  Task<> send(std::string opening) {
    try {
      co_await socket_.write(opening);
      sent_.set();
      while (true) {
        const std::string bytes = co_await streams_.read_input();
        if (bytes.empty()) break;
        has_read_input_ = true;
        const json::object line{{"stdin", bytes_to_json(bytes)}};
        const std::string piece = http::chunk(to_text(line) + '\n');
        co_await socket_.write(piece);
      }
      const std::string end = http::chunk("");
      co_await socket_.write(end);
    } catch (const Error& error) {
      if (error.fault() != Fault::ConnectionLost) throw;  // Else the reply tells why.
    }
    co_await forever();
  }

  static Task<> promptly(Task<> task) {
    const bool in_time = co_await within(kLongestSilence, std::move(task));
    if (!in_time) fail(Fault::ConnectionLost, "it was silent for ", kLongestSilence / 1s, " s");
  }

  // A large request may take any time to send. From then on, the server must show signs of life.
  Task<> await_answer() {
    co_await sent_.wait();
    co_await promptly(answered_.wait());
    co_await forever();
  }

  static Task<std::string> read_body(http::Reader& reader) {
    std::string bytes;
    co_await promptly(assign(bytes, reader.body()));
    co_return bytes;
  }

  Task<json::object> receive() {
    http::Reader reader(socket_, http::Reader::Kind::Responses);
    const http::Head head = co_await reader.head();
    answered_.set();
    if (head.media_type() != http::kJson && head.media_type() != http::kJsonLines) {
      fail(Fault::ConnectionLost, "it answered with HTTP ", head.status,
           ", and not as Cloche does");
    }
    http::LineReader lines([&] { return read_body(reader); }, kLongestLine);
    while (true) {
      const std::string line = co_await lines.next();
      if (line.empty()) fail(Fault::ConnectionLost, "the reply was cut short");
      json::object event = std::move(json::parse(line).as_object());
      if (event.contains("error")) throw error_in(event);
      if (event.at("event") == "result") {
        if (!left_out_.empty()) event.at("warnings").as_array().emplace_back(left_out_);
        co_return event;
      }
      co_await handle(event);
    }
  }

  Task<> handle(json::object& event) {
    const json::value name = event.at("event");
    const std::string data = bytes_from_json(event["data"]).value_or("");
    if (name == "stdout") co_await streams_.write_output(wire::Stdio::Out, data);
    if (name == "stderr") co_await streams_.write_output(wire::Stdio::Err, data);
    if (name == "progress") streams_.report_progress(event.at("message").as_string());
    if (name == "ports") streams_.report_ports(event.at("exposed_ports").as_array());
    if (!left_out_.empty()) co_return;
    try {
      if (name == "download") streams_.downloads().begin(entry_in(event));
      if (name == "download_data") streams_.downloads().content(data);
      if (name == "download_end") streams_.downloads().end();
    } catch (const TooMuch& excess) {
      left_out_ = excess.what();
    }
  }

  // The server is trusted with the code, but not with this host's files.
  [[nodiscard]] wire::Entry entry_in(const json::object& event) const {
    wire::Entry entry{
        .item = event.at("item").to_number<uint32_t>(),
        .kind = event.at("folder").as_bool() ? wire::EntryKind::Directory : wire::EntryKind::File,
        .name = bytes_from_json(event.at("name")).value_or(""),
        .executable = event.at("executable").as_bool(),
        .modified = event.at("modified").to_number<int64_t>(),
        .size = event.at("size").to_number<uint64_t>()};
    if (entry.item >= request_.download.size() || !wire::is_plain_relative(entry.name) ||
        !wire::Pattern(request_.download[entry.item]).selects(entry.name)) {
      fail(Fault::ConnectionLost, "it sent a file that nobody asked for, ", quote(entry.name));
    }
    return entry;
  }

  http::Socket& socket_;
  const Request& request_;
  Streams& streams_;
  Latch sent_, answered_;
  bool has_read_input_ = false;
  std::string left_out_;  // Why the rest of the downloads are.
};

class RemoteExecutor : public Executor {
 public:
  RemoteExecutor(const Config& config, const Arguments& arguments)
      : arguments_(arguments),
        address_(http::Address::parse(config.client.url, "url (CLOCHE_URL)")),
        api_key_(config.api_key) {
    if (address_.tls)
      tls_ = http::client_tls({config.client.cert, config.client.cert_key, config.client.ca});
  }

  Task<> open() override { co_return; }
  [[nodiscard]] bool has_started() const override { return has_started_; }
  [[nodiscard]] Fd unnamed_file() override {
    return open_file(fs::temp_directory_path(), O_TMPFILE | O_RDWR, 0600);
  }

  // Hanging up is what cancels a run.
  Task<json::object> run(const Request& request, Streams& streams, Latch& stop,
                         Clock::time_point /*arrival*/) override {
    Result cancelled;
    cancelled.id = request.id;
    cancelled.cancel();
    json::object result = to_json(cancelled);
    if (!stop.is_set()) co_await either(assign(result, persist(request, streams)), stop.wait());
    for (const char* not_for_the_cli : {"event", "downloads"}) result.stable_erase(not_for_the_cli);
    co_return result;
  }

 private:
  // A busy server has run nothing, so it is safe to ask again.
  Task<json::object> persist(const Request& request, Streams& streams) {
    const auto deadline = Clock::now() + kLongestRetries;
    while (true) {
      http::Socket socket(co_await http::connect(address_));
      socket.reset_on_close();
      co_await secure(socket);
      Call call(socket, request, streams);
      Duration pause{};
      try {
        json::object result = co_await call.run(opening_for(request, streams));
        has_started_ = true;
        co_return result;
      } catch (const Error& error) {
        pause = error.retry_after() * 1s;
        if (error.fault() == Fault::ConnectionLost) lost(error.what());
        const bool is_busy = error.fault() == Fault::Busy || error.fault() == Fault::QuotaExceeded;
        has_started_ = has_started_ || is_busy || error.fault() == Fault::GuestFailure;
        if (!is_busy || !call.can_repeat() || Clock::now() + pause > deadline) throw;
      } catch (const std::exception& failure) {
        if (is_cancellation(failure) || dynamic_cast<const BrokenPipe*>(&failure) != nullptr) throw;
        lost("its reply is not Cloche's");
      }
      co_await sleep_for(std::max<Duration>(pause, 1s));
    }
  }

  Task<> secure(http::Socket& socket) {
    if (!tls_) co_return;
    try {
      const bool in_time =
          co_await within(kLongestSilence, socket.connect_tls(tls_, address_.host));
      if (!in_time) fail(Fault::ConnectionLost, "no answer");
    } catch (const Error& error) {
      fail(Fault::Unreachable, "cannot set up TLS with ", printable(address_.url()), ": ",
           error.what(), "; check CLOCHE_URL, CLOCHE_CA and CLOCHE_CERT");
    }
  }

  [[noreturn]] void lost(std::string_view cause) const {
    fail(Fault::ConnectionLost, "lost the server ", printable(address_.url()), ": ", cause,
         "; the code may have run, so check CLOCHE_URL and the server's log");
  }

  [[nodiscard]] std::string opening_for(const Request& request, const Streams& streams) const {
    http::Fields fields = {{"Host", address_.authority()},
                           {"Content-Type", std::string(http::kJsonLines)},
                           {"Accept", std::string(http::kJsonLines)},
                           {"Transfer-Encoding", "chunked"},
                           {"Connection", "close"}};
    if (!api_key_.empty()) fields.emplace_back("Authorization", "Bearer " + api_key_);
    json::object body = to_json(request);
    // The server lowers its defaults to its ceilings, and refuses a value that is past them.
    const Request usual;
    if (!arguments_.timeout && request.timeout == usual.timeout) body.erase("timeout");
    if (!arguments_.memory && request.memory_mb == usual.memory_mb) body.erase("memory_mb");
    if (!arguments_.disk && request.disk_mb == usual.disk_mb) body.erase("disk_mb");
    if (image::is_recipe_file(request.image)) body["image"] = fs::absolute(request.image).native();
    const std::string target = cat(address_.prefix, "/execute?downloads=true",
                                   streams.wants_output() ? "" : "&output=false");
    return http::request_head("POST", target, fields) + http::chunk(to_text(body) + '\n');
  }

  const Arguments& arguments_;
  http::Address address_;
  std::string api_key_;
  http::TlsContext tls_;
  bool has_started_ = false;
};

}  // namespace

std::unique_ptr<Executor> remote_executor(const Config& config, const Arguments& arguments) {
  return std::make_unique<RemoteExecutor>(config, arguments);
}

}  // namespace cloche::cli
