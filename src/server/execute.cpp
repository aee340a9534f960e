#include "server/execute.h"

#include "base/scope_exit.h"
#include "engine/json.h"
#include "engine/request_json.h"
#include "server/downloads.h"

namespace cloche::server {
namespace {

namespace json = boost::json;

// Which events a streamed response has.
struct Subscription {
  bool output = true;
  bool downloads = false;
};

Subscription subscription_in(std::string_view target) {
  const size_t mark = target.find('?');
  Subscription wanted;
  if (mark == std::string_view::npos) return wanted;
  for (const auto parameter : split(target.substr(mark + 1), '&')) {
    const auto parts = split(parameter, '=');
    const bool is_flag = parts.size() == 2 && (parts[1] == "true" || parts[1] == "false");
    if (is_flag && parts[0] == "output") {
      wanted.output = parts[1] == "true";
    } else if (is_flag && parts[0] == "downloads") {
      wanted.downloads = parts[1] == "true";
    } else if (!parameter.empty()) {
      fail(Fault::InvalidRequest, "unknown parameter ", quote(parameter),
           "; the parameters are output and downloads, each true or false");
    }
  }
  return wanted;
}

// A recipe runs as a script on the host, so a caller may only choose among the operator's.
std::string resolve_image(const std::string& name, const Caller& caller, const Config& config) {
  std::vector<std::string> names = {"default"};
  if (name == "default") return name;
  for (const auto& path : config.service.images) {
    if (names.emplace_back(fs::path(path).stem()) == name) return path;
  }
  if (caller.is_owner && name.starts_with('/') && name.find('\0') == std::string::npos) return name;
  fail(Fault::InvalidRequest, "this server has no image named ", quote(name), "; choose ",
       join(names, " or "));
}

// Work on much data must not hold up other callers.
Task<> sized(uint64_t bytes, std::function<void()> work) {
  if (bytes < kMiB) co_return work();
  co_await off_thread(std::move(work));
}

// One call, from its body to the end of its response.
class Call : public Streams {
 public:
  Call(Service& service, Exchange& exchange, const Caller& caller)
      : service_(service),
        exchange_(exchange),
        caller_(caller),
        is_streamed_(lowercase(exchange.head().field("accept")).find(http::kJsonLines) !=
                     std::string::npos),
        wanted_(subscription_in(exchange.head().target)) {}

  Task<> serve() {
    co_await read_request();
    if (is_streamed_) co_await both(run_with_events(), events_.pump());
    if (is_streamed_) co_return;
    std::string result = co_await run();
    co_await exchange_.reply(200, http::kJson, std::move(result += '\n'));
  }

 private:
  Task<std::string> read_text() {
    std::string text;
    if (exchange_.head().media_type() == http::kJsonLines) {
      // The lines after the first are stdin, which is passed on as the code takes it.
      const auto source = [this] {
        return has_request_ ? exchange_.read_stream() : exchange_.read_body();
      };
      lines_ =
          std::make_unique<http::LineReader>(source, (settings().max_request_mb * kMiB) + kChunk);
      text = co_await lines_->next();
      has_request_ = true;
      co_return text;
    }
    while (true) {
      const std::string bytes = co_await exchange_.read_body();
      if (bytes.empty()) co_return text;
      text += bytes;
    }
  }

  Task<> read_request() {
    const std::string text = co_await read_text();
    co_await sized(text.size(), [&] {
      submission_ = submission_from(parse_object(text), default_request(caller_.ceilings));
      validate(submission_.request, caller_.ceilings);
    });
    Request& request = submission_.request;
    request.image = resolve_image(request.image, caller_, service_.config);
    const uint64_t largest = settings().max_response_mb * kMiB;
    const uint64_t output = request.max_stdout() + request.max_stderr();
    // As JSON, output can take seven times its size.
    if (const uint64_t most = std::max<uint64_t>(largest / 8, 2 * kMiB); output > most) {
      fail(Fault::InvalidRequest, "max_stdout and max_stderr add up to ", output,
           " bytes, and the limit is ", most,
           " (an eighth of max_response_mb); lower them, or stream the output");
    }
    collector_ = std::make_unique<DownloadCollector>(request, largest - output);
  }

  // Returns the result as JSON.
  Task<std::string> run() {
    const Request& request = submission_.request;
    const Audit::Subject subject{caller_.tenant.name, exchange_.socket().peer_address(), request};
    Result result;
    try {
      co_await either(
          assign(result, service_.dispatcher.run(request, caller_.tenant, *this, stop_)), watch());
    } catch (const std::exception& failure) {
      const Error error = as_error(failure);
      const bool was_turned_away =
          error.retry_after() > 0 || error.fault() == Fault::IsolationUnavailable;
      if (!was_turned_away) service_.audit.record(subject, error);
      throw;
    }
    service_.audit.record(subject, result);
    service_.metrics.count(caller_.tenant.name, result);
    std::string text;
    co_await sized(result.out.total() + result.err.total() + collector_->size(), [&] {
      json::object report = to_json(result);
      report["downloads"] = collector_->take();
      text = to_text(std::move(report));
    });
    co_return text;
  }

  Task<> watch() {
    co_await either(exchange_.socket().until_hung_up(), service_.cancel_all.wait());
    stop_.set();
    co_await forever();
  }

  Task<> run_with_events() {
    try {
      const std::string result = co_await run();
      events_.close("result", result);
    } catch (const std::exception& failure) {
      if (is_cancellation(failure) || !events_.has_begun()) throw;
      const Error error = as_error(failure);
      service_.metrics.count(error);
      events_.close("error", to_text(to_json(error)));
    }
  }

  Task<std::string> read_input() override {
    while (input_offset_ == submission_.input.size() && lines_) co_await read_more_input();
    std::string bytes = submission_.input.substr(input_offset_, kChunk);
    input_offset_ += bytes.size();
    co_return bytes;
  }

  Task<> read_more_input() {
    std::string line;
    try {
      line = co_await lines_->next();
    } catch (const Error& error) {
      if (error.fault() != Fault::ConnectionLost) throw;
      stop_.set();
    }
    if (stop_.is_set()) co_await forever();
    if (line.empty()) co_return lines_.reset();
    json::object piece = parse_object(line);
    auto bytes = bytes_from_json(piece["stdin"]);
    if (!bytes || piece.size() != 1) {
      fail(Fault::InvalidRequest,
           R"(each line after the first must be {"stdin": ...}; the run was ended)");
    }
    submission_.input = std::move(*bytes);
    input_offset_ = 0;
  }

  Task<> write_output(wire::Stdio stdio, std::string_view bytes) override {
    if (is_streamed_ && wanted_.output) events_.push_output(stdio, bytes);
    return events_.until_room();
  }

  wire::ArchiveVisitor& downloads() override {
    if (is_streamed_ && wanted_.downloads) return relay_;
    return *collector_;
  }
  Task<> flush_downloads() override { return events_.until_room(); }

  [[nodiscard]] const Config::Service& settings() const { return service_.config.service; }

  Service& service_;
  Exchange& exchange_;
  const Caller& caller_;
  bool is_streamed_;
  Subscription wanted_;
  Submission submission_;
  size_t input_offset_ = 0;
  std::unique_ptr<http::LineReader> lines_;
  bool has_request_ = false;
  Latch stop_;
  EventStream events_{exchange_, stop_};
  DownloadRelay relay_{events_};
  std::unique_ptr<DownloadCollector> collector_;
};

}  // namespace

Task<> execute(Service& service, Exchange& exchange, const Caller& caller) {
  if (service.is_draining) {
    throw Error(Fault::ShuttingDown, "the server is shutting down; use another, or try again soon",
                1);
  }
  ++service.executions;
  const ScopeExit leave([&] {
    --service.executions;
    service.execution_ended.notify();
  });
  Call call(service, exchange, caller);
  co_await call.serve();
}

}  // namespace cloche::server
