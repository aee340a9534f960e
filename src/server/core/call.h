// An authenticated request for slow work, from reading its body to the end of its response. The
// response is one JSON object, or a stream of events if the caller accepts one.
#pragma once

#include "api/json/downloads.h"
#include "api/json/reader.h"
#include "api/json/results.h"
#include "api/streams.h"
#include "image/reference.h"
#include "server/core/event_stream.h"
#include "server/core/own_images.h"
#include "server/core/query.h"
#include "server/core/route.h"
#include "server/core/service.h"

namespace cloche::server {

class Call : public Streams {
 public:
  // A drain waits for this call until it is destroyed, or `stop_blocking_drain` is called.
  Call(Service& service, Exchange& exchange, const Caller& caller);
  Call(const Call&) = delete;
  ~Call() override { stop_blocking_drain(); }

  Service& service;
  Exchange& exchange;
  const Caller& caller;
  const Query query;
  // Set once the client has hung up, or the server will wait no longer.
  Latch stop;
  EventStream events{exchange, stop};

  Task<std::string> read_text();
  // Calls `use` with the body, which may be empty. If it is large, that happens on another thread,
  // so `use` must not touch the server's state.
  Task<> read_json(std::function<void(const boost::json::object&)> use);
  Task<boost::json::object> read_object();
  Task<> read_fields(const FieldReaders& readers);
  // The most bytes of stdout and stderr together that a response can hold.
  [[nodiscard]] uint64_t most_output() const;
  // Refuses output limits that a response could not hold, and returns the room that is left.
  uint64_t fit_output(ExecSpec& exec) const;
  // A recipe runs as a script on the host, so a caller may only choose among the operator's.
  void resolve_image(SandboxSpec& spec) const;
  [[nodiscard]] OwnImages images() const { return {service.engine, caller}; }
  // Pulls the image that `resolve_image` has chosen, if it has to, and then does the work.
  template <class T>
  Task<T> with_image(const SandboxSpec& spec, Task<T> work) {
    if (image::is_reference(spec.image)) {
      const OwnImages own = images();
      co_await unless_stopped(own.pull_if_missing(spec.image, progress()));
    }
    co_return co_await std::move(work);
  }

  // Answers with the JSON object that `work` returns. It throws only if nothing has been sent, or
  // the client has gone.
  Task<> respond(Task<std::string> work);
  Task<> respond_with(boost::json::object object);
  // The same for work that is cancelled at `stop`.
  Task<> respond_unless_stopped(Task<boost::json::object> work);
  // Throws if `stop` cancels the task.
  Task<> unless_stopped(Task<> task);
  // Runs the task, and sets `stop` if the client hangs up or the server cancels all calls.
  Task<> watching(Task<> task);

  // Audits the work if it fails or is cancelled, unless the request was only refused.
  Task<> audit_failure(const Audit::Subject& subject, Task<> work);
  // Audits and counts a run.
  Task<Result> record(Audit::Subject subject, Task<Result> run);
  // The same for a run that is one step of the call, and has streams of its own. `run` is what the
  // dispatcher does. It throws if the run is cancelled.
  Task<Result> record_step(const RunSpec& spec, Task<Result> run);
  // As `record`, with its result as JSON.
  Task<std::string> report(Audit::Subject subject, Task<Result> run,
                           DownloadCollector* downloads = nullptr);
  // Each has a new id.
  [[nodiscard]] Origin origin() const;
  [[nodiscard]] Audit::Subject subject(const SandboxSpec& sandbox, const ExecSpec& exec) const;
  [[nodiscard]] Audit::Subject subject(const Session& session, const CellSpec& cell) const;

  void set_input(std::string bytes);
  void stop_blocking_drain();
  [[nodiscard]] bool is_streamed() const { return is_streamed_; }

  Task<std::string> read_input() override;
  Task<> write_output(wire::Stdio stdio, std::string_view bytes) override;
  wire::ArchiveVisitor& downloads() override { return relay_; }
  Task<> flush_downloads() override { return events.until_room(); }
  void report_start() override;
  void report_progress(std::string_view line) override;
  void report_warning(const Warning& warning) override;
  void report_ports(const boost::json::array& ports) override;
  Task<bool> call_tool(const ToolCall& call) override;

 private:
  Task<> watch();
  Task<> stream(Task<std::string> work);
  Task<std::string> serialize_unless_stopped(Task<boost::json::object> work);

  bool is_streamed_;
  bool wants_output_;
  bool blocks_drain_ = true;
  ActiveRun* active_ = nullptr;
  std::string input_bytes_;
  HeldInput input_;
  DownloadRelay relay_{events};
};

// Work on much data must not hold up other callers.
Task<> off_thread_if_large(uint64_t bytes, std::function<void()> work);
Task<std::string> text_of(const Result& result, DownloadCollector* downloads = nullptr);

}  // namespace cloche::server
