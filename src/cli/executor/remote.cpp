#include "api/json/judging.h"
#include "api/json/results.h"
#include "cli/console.h"
#include "cli/executor/client.h"
#include "cli/executor/executor.h"
#include "wire/pattern.h"

namespace cloche::cli {
namespace {

namespace json = boost::json;

constexpr Duration kLongestRetries = 10min;

// One POST that runs code. Stdin goes up and events come down at the same time.
class Call {
 public:
  Call(http::Connection& connection, const RunSpec& spec, Streams& streams)
      : connection_(connection), spec_(spec), streams_(streams) {}

  Task<json::object> run(std::string first_line) {
    json::object result;
    auto receiving =
        receive_events(connection_.stream(), answered_, std::bind_front(&Call::handle, this));
    co_await either(assign(result, std::move(receiving)),
                    either(send(std::move(first_line)), await_answer(sent_, answered_)));
    add_warnings(result, warnings_);
    co_return result;
  }

  // A pipe cannot be read twice.
  bool can_repeat() { return !has_read_input_ || streams_.rewind_input(); }

 private:
  Task<> send(std::string first_line) {
    try {
      co_await connection_.stream().write(first_line);
      sent_.set();
      while (true) {
        const std::string bytes = co_await streams_.read_input();
        if (bytes.empty()) break;
        has_read_input_ = true;
        const json::object line{{"stdin", bytes_to_json(bytes)}};
        const std::string piece = http::chunk(to_text(line) + '\n');
        co_await connection_.stream().write(piece);
      }
      const std::string end = http::chunk("");
      co_await connection_.stream().write(end);
    } catch (const Error& error) {
      if (error.fault() != Fault::ConnectionLost) throw;  // Else the reply tells why.
    }
    co_await forever();
  }

  Task<> handle(json::object& event) {
    const json::value name = event.at("event");
    const std::string data = bytes_from_json(event["data"]).value_or("");
    if (name == "stdout") co_await streams_.write_output(wire::Stdio::Out, data);
    if (name == "stderr") co_await streams_.write_output(wire::Stdio::Err, data);
    if (name == "progress") streams_.report_progress(event.at("message").as_string());
    if (name == "ports") streams_.report_ports(event.at("exposed_ports").as_array());
    if (!warnings_.empty()) co_return;
    try {
      if (name == "download") streams_.downloads().begin(entry_in(event));
      if (name == "download_data") streams_.downloads().content(data);
      if (name == "download_end") streams_.downloads().end();
    } catch (const DownloadLimitError& excess) {
      warnings_.push_back(excess.warning);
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
    if (entry.item >= spec_.files.downloads.size() || !wire::is_plain_relative(entry.name) ||
        !wire::Pattern(spec_.files.downloads[entry.item]).selects(entry.name)) {
      fail(Fault::ConnectionLost, "it sent a file that nobody asked for, ", quote(entry.name));
    }
    return entry;
  }

  http::Connection& connection_;
  const RunSpec& spec_;
  Streams& streams_;
  Latch sent_, answered_;
  bool has_read_input_ = false;
  std::vector<Warning> warnings_;  // After a warning, further downloads are left out.
};

class RemoteExecutor : public Executor {
 public:
  RemoteExecutor(const Config& config, const Arguments& arguments)
      : arguments_(arguments), client_(config, config.client.url) {}

  Task<> open() override { co_return; }
  [[nodiscard]] bool has_started() const override { return has_started_; }
  [[nodiscard]] Fd unnamed_file() override {
    return open_file(fs::temp_directory_path(), O_TMPFILE | O_RDWR, 0600);
  }

  // Hanging up is what cancels a run.
  Task<json::object> run(const RunSpec& spec, Streams& streams, Latch& stop,
                         Clock::time_point /*arrival*/) override {
    Result cancelled;
    cancelled.id = spec.exec.id;
    cancelled.cancel();
    json::object result = to_json(cancelled);
    const std::string target =
        cat("/execute?downloads=true", streams.wants_output() ? "" : "&output=false");
    const std::string start = start_of(target, http::kJsonLines, request_for(spec, arguments_));
    if (!stop.is_set())
      co_await either(assign(result, retry_if_busy(start, spec, streams)), stop.wait());
    for (const char* not_for_the_cli : {"event", "downloads"}) result.stable_erase(not_for_the_cli);
    co_return result;
  }

  Task<json::object> judge(const JudgeSpec& spec, Streams& streams) override {
    json::object request = request_for(spec.run, arguments_);
    add_to_request(request, spec);
    const std::string start = start_of("/v1/judge", http::kJson, request);
    json::object judgement = co_await retry_if_busy(start, spec.run, streams);
    judgement.stable_erase("event");
    co_return judgement;
  }

 private:
  // A busy server has run nothing, so it is safe to ask again.
  Task<json::object> retry_if_busy(const std::string& start, const RunSpec& spec,
                                   Streams& streams) {
    const auto deadline = Clock::now() + kLongestRetries;
    while (true) {
      const auto connection = co_await client_.connect();
      Call call(*connection, spec, streams);
      Duration pause{};
      try {
        json::object result = co_await call.run(start);
        has_started_ = true;
        co_return result;
      } catch (const Error& error) {
        pause = error.retry_after() * 1s;
        if (error.fault() == Fault::ConnectionLost) client_.lost(error.what());
        const bool is_busy = error.fault() == Fault::Busy || error.fault() == Fault::QuotaExceeded;
        has_started_ = has_started_ || is_busy || error.fault() == Fault::GuestFailure;
        if (!is_busy || !call.can_repeat() || Clock::now() + pause > deadline) throw;
      } catch (const std::exception& failure) {
        if (dynamic_cast<const BrokenPipe*>(&failure) != nullptr) throw;
        client_.lost("its reply is not Cloche's");
      }
      co_await sleep_for(std::max<Duration>(pause, 1s));
    }
  }

  [[nodiscard]] std::string start_of(std::string_view target, std::string_view type,
                                     const json::object& request) const {
    return client_.request_head(target, type) + http::chunk(to_text(request) + '\n');
  }

  const Arguments& arguments_;
  Client client_;
  bool has_started_ = false;
};

}  // namespace

std::unique_ptr<Executor> remote_executor(const Config& config, const Arguments& arguments) {
  return std::make_unique<RemoteExecutor>(config, arguments);
}

}  // namespace cloche::cli
