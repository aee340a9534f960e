// The route that runs code in a fresh sandbox.
#include "api/json/fields.h"
#include "api/json/requests.h"
#include "server/core/call.h"
#include "server/v1/routes.h"

namespace cloche::server {
namespace {

class RunCall : public Call {
 public:
  RunCall(Service& service, Exchange& exchange, const Caller& caller)
      : Call(service, exchange, caller),
        relays_downloads_(query.flag("downloads", false) && is_streamed()) {}

  Task<> serve() {
    const std::string text = co_await read_request();
    RunSpec run;
    co_await off_thread_if_large(text.size(), [&] {
      run = run_from(parse_object(text), default_run(caller.ceilings), caller.ceilings);
    });
    resolve_image(run.sandbox);
    collector_ = std::make_unique<DownloadCollector>(run, fit_output(run.exec));
    set_input(std::move(run.exec.input));
    auto running = with_image(run.sandbox, service.dispatcher.run(run, caller.tenant, *this, stop));
    co_await respond(report(subject(run.sandbox, run.exec), std::move(running), collector_.get()));
  }

 private:
  // With JSON lines, those after the first are stdin, which is passed on as the code takes it.
  Task<std::string> read_request() {
    if (exchange.head().media_type() != http::kJsonLines) co_return co_await read_text();
    const auto source = [this] {
      return has_request_ ? exchange.read_stream() : exchange.read_body();
    };
    lines_ = std::make_unique<http::LineReader>(
        source, (service.config.service.max_request_mb * kMiB) + kChunk);
    std::string text = co_await lines_->next();
    has_request_ = true;
    co_return text;
  }

  Task<std::string> read_input() override {
    while (true) {
      std::string bytes = co_await Call::read_input();
      if (!bytes.empty() || !lines_) co_return bytes;
      co_await read_more_input();
    }
  }

  Task<> read_more_input() {
    std::string line;
    try {
      line = co_await lines_->next();
    } catch (const Error& error) {
      if (error.fault() != Fault::ConnectionLost) throw;
      stop.set();
    }
    if (stop.is_set()) co_await forever();
    if (line.empty()) co_return lines_.reset();
    boost::json::object piece = parse_object(line);
    auto bytes = bytes_from_json(piece["stdin"]);
    if (!bytes || piece.size() != 1) {
      refuse(R"(each line after the first must be {"stdin": ...}; the run was ended)");
    }
    set_input(std::move(*bytes));
  }

  wire::ArchiveVisitor& downloads() override {
    return relays_downloads_ ? Call::downloads() : *collector_;
  }

  bool relays_downloads_;
  std::unique_ptr<http::LineReader> lines_;
  bool has_request_ = false;
  std::unique_ptr<DownloadCollector> collector_;
};

Task<> post_run(Service& service, Exchange& exchange, const Caller& caller) {
  RunCall call(service, exchange, caller);
  co_await call.serve();
}

}  // namespace

// clang-format off
Routes run_routes() {
  const Schema downloads = Schema::boolean().by_default(false).described(
      "In a stream: send downloads as events, and not in the result.");
  return {
      {.method = "POST", .path = "/execute", .handle = post_run, .id = "execute",
       .summary = "Run code. Hanging up cancels the run. With Content-Type: application/x-ndjson, "
                  R"(the request is the first line, and each later line is {"stdin": Bytes}.)",
       .query = {output_parameter(), {"downloads", downloads.optional()}},
       .request = {{request_schema(kRun).named("Request")}}, .reply = {result_schema()}},
  };
}
// clang-format on

}  // namespace cloche::server
