// A known caller's request for work that takes time, from its body to the end of its response. That
// is one JSON object, or a stream of events if the caller accepts one.
#pragma once

#include "engine/fields.h"
#include "engine/streams.h"
#include "server/downloads.h"
#include "server/query.h"
#include "server/service.h"

namespace cloche::server {

class Call : public Streams {
 public:
  // A drain waits for it. `parameters` are those that its query may have.
  Call(Service& service, Exchange& exchange, const Caller& caller,
       const std::vector<std::string_view>& parameters);
  Call(const Call&) = delete;
  ~Call() override { let_drain_pass(); }

  Service& service;
  Exchange& exchange;
  const Caller& caller;
  const Query query;
  // Set once the client has hung up, or the server will wait no longer.
  Latch stop;
  EventStream events{exchange, stop};

  Task<std::string> read_text();
  // Calls `use` with the body, which may be empty, and off this thread if it is large.
  Task<> read_json(std::function<void(const boost::json::object&)> use);
  Task<> read_fields(const FieldReaders& readers);
  // For stdout and stderr together.
  [[nodiscard]] uint64_t most_output() const;
  // Refuses output limits that a response could not hold, and returns the room that is left.
  uint64_t fit_output(Request& request) const;
  // A recipe runs as a script on the host, so a caller may only choose among the operator's.
  void resolve_image(Request& request) const;

  // Answers with the JSON object that `work` returns. It throws only if nothing has been sent, or
  // the client has gone.
  Task<> respond(Task<std::string> work);
  Task<> respond_with(boost::json::object object);
  // The same for work that is cancelled at `stop`.
  Task<> respond_unless_stopped(Task<boost::json::object> work);
  // Throws if `stop` cancels the task.
  Task<> unless_stopped(Task<> task);
  // Runs the task, and meanwhile sets `stop` if it is due.
  Task<> watching(Task<> task);

  // Audits a failure, unless the request was only turned away.
  void record(const Audit::Subject& subject, const Error& error);
  // Audits and counts a run.
  Task<Result> record(Audit::Subject subject, Task<Result> run);
  // The same, with its result as JSON.
  Task<std::string> report(Audit::Subject subject, Task<Result> run,
                           DownloadCollector* downloads = nullptr);
  [[nodiscard]] Audit::Subject subject(const Request& request) const;

  void set_input(std::string bytes);
  void let_drain_pass();
  [[nodiscard]] bool is_streamed() const { return is_streamed_; }

  Task<std::string> read_input() override;
  Task<> write_output(wire::Stdio stdio, std::string_view bytes) override;
  wire::ArchiveVisitor& downloads() override { return relay_; }
  Task<> flush_downloads() override { return events.until_room(); }
  void report_progress(std::string_view line) override;
  void report_ports(const boost::json::array& ports) override;
  Task<bool> call_tool(const ToolCall& call) override;

 private:
  Task<> watch();
  Task<> stream(Task<std::string> work);
  Task<std::string> serialize_unless_stopped(Task<boost::json::object> work);

  bool is_streamed_;
  bool wants_output_;
  bool holds_up_drain_ = true;
  std::string input_;
  size_t input_offset_ = 0;
  DownloadRelay relay_{events};
};

// Work on much data must not hold up other callers.
Task<> sized(uint64_t bytes, std::function<void()> work);
Task<std::string> text_of(const Result& result, DownloadCollector* downloads = nullptr);

}  // namespace cloche::server
