#include "server/execute.h"

#include "engine/request_json.h"
#include "server/call.h"

namespace cloche::server {
namespace {

class Run : public Call {
 public:
  Run(Service& service, Exchange& exchange, const Caller& caller)
      : Call(service, exchange, caller, {"output", "downloads"}),
        relays_downloads_(query.flag("downloads", false) && is_streamed()) {}

  Task<> serve() {
    const std::string text = co_await read_request();
    Submission submission;
    co_await sized(text.size(), [&] {
      submission = submission_from(parse_object(text), default_request(caller.ceilings));
      validate(submission.request, caller.ceilings);
    });
    Request& request = submission.request;
    resolve_image(request);
    collector_ = std::make_unique<DownloadCollector>(request, fit_output(request));
    set_input(std::move(submission.input));
    auto run = service.dispatcher.run(request, caller.tenant, *this, stop);
    co_await respond(report(subject(request), std::move(run), collector_.get()));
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

}  // namespace

Task<> execute(Service& service, Exchange& exchange, const Caller& caller) {
  Run run(service, exchange, caller);
  co_await run.serve();
}

}  // namespace cloche::server
