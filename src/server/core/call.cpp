#include "server/core/call.h"

#include "base/scope_exit.h"
#include "http/traceparent.h"

namespace cloche::server {

namespace json = boost::json;

Task<> off_thread_if_large(uint64_t bytes, std::function<void()> work) {
  if (bytes < kMiB) co_return work();
  co_await off_thread(std::move(work));
}

Task<std::string> text_of(const Result& result, DownloadCollector* downloads) {
  uint64_t size =
      result.out.total() + result.err.total() + (downloads != nullptr ? downloads->size() : 0);
  for (const auto& display : result.displays) size += display.size();
  std::string text;
  co_await off_thread_if_large(size, [&] {
    json::object report = to_json(result);
    report["downloads"] = downloads != nullptr ? downloads->take() : json::object();
    text = to_text(std::move(report));
  });
  co_return text;
}

Call::Call(Service& service, Exchange& exchange, const Caller& caller)
    : service(service),
      exchange(exchange),
      caller(caller),
      query(exchange.head().target, exchange.known_parameters),
      is_streamed_(lowercase(exchange.head().field("accept")).find(http::kJsonLines) !=
                   std::string::npos),
      wants_output_(query.flag("output", true)) {
  ++service.executions;
}

void Call::stop_blocking_drain() {
  if (!std::exchange(blocks_drain_, false)) return;
  --service.executions;
  service.execution_ended.notify();
}

Task<std::string> Call::read_text() {
  std::string text;
  while (true) {
    const std::string bytes = co_await exchange.read_body();
    if (bytes.empty()) co_return text;
    text += bytes;
  }
}

Task<> Call::read_json(std::function<void(const json::object&)> use) {
  const std::string text = co_await read_text();
  co_await off_thread_if_large(text.size(),
                               [&] { use(text.empty() ? json::object() : parse_object(text)); });
}

Task<json::object> Call::read_object() {
  const std::string text = co_await read_text();
  json::object body;
  if (!text.empty()) co_await off_thread_if_large(text.size(), [&] { body = parse_object(text); });
  co_return body;
}

Task<> Call::read_fields(const FieldReaders& readers) {
  const json::object body = co_await read_object();
  cloche::read_fields(body, readers);
}

// As JSON, output can take seven times its size.
uint64_t Call::most_output() const {
  return std::max<uint64_t>(service.config.service.max_response_mb * kMiB / 8, 2 * kMiB);
}

uint64_t Call::fit_output(ExecSpec& exec) const {
  const uint64_t largest = service.config.service.max_response_mb * kMiB;
  const uint64_t output = exec.max_stdout() + exec.max_stderr();
  if (const uint64_t most = most_output(); output > most) {
    refuse("max_stdout and max_stderr add up to ", output, " bytes, and the limit is ", most,
           " (an eighth of max_response_mb); lower them, or stream the output");
  }
  exec.max_display_bytes = std::min(exec.max_display_bytes, largest / 4);
  return largest - output;
}

void Call::resolve_image(SandboxSpec& spec) const {
  std::string& name = spec.image;
  std::vector<std::string> names = {"default"};
  if (name == "default") return;
  for (const auto& path : service.config.service.images) {
    if (names.emplace_back(image::short_name(path)) != name) continue;
    name = path;
    return;
  }
  const OwnImages own = images();
  if (image::is_reference(name)) own.check_pull(name);
  if (image::is_reference(name) || own.has(name)) {
    name = own.kept_name(name);
    return;
  }
  if (caller.is_owner && (name.starts_with('/') || !image::is_recipe_file(name)) &&
      name.find('\0') == std::string::npos)
    return;
  refuse("this server has no image named ", quote(name), "; choose ", join(names, " or "));
}

Task<> Call::respond(Task<std::string> work) {
  if (is_streamed_) co_return co_await both(stream(std::move(work)), events.write_loop());
  std::string text;
  co_await watching(assign(text, std::move(work)));
  co_await exchange.reply(200, http::kJson, std::move(text += '\n'));
}

Task<> Call::respond_with(json::object object) {
  constexpr auto kAtOnce = [](std::string text) -> Task<std::string> { co_return text; };
  return respond(kAtOnce(to_text(std::move(object))));
}

Task<> Call::stream(Task<std::string> work) {
  try {
    std::string text;
    co_await watching(assign(text, std::move(work)));
    events.close("result", text);
  } catch (const std::exception& failure) {
    if (!events.has_begun()) throw;
    const Error error = as_error(failure);
    const bool is_usual = error.fault() == Fault::ConnectionLost ||
                          (error.fault() == Fault::SessionEnded && query.flag("hold", false));
    if (!is_usual) service.metrics.count(error);
    events.close("error", to_text(to_json(error)));
  }
}

Task<> Call::watching(Task<> task) { return either(std::move(task), watch()); }

Task<> Call::watch() {
  co_await either(exchange.connection().until_hung_up(), service.cancel_all.wait());
  stop.set();
  co_await forever();
}

Task<> Call::respond_unless_stopped(Task<json::object> work) {
  return respond(serialize_unless_stopped(std::move(work)));
}

Task<std::string> Call::serialize_unless_stopped(Task<json::object> work) {
  json::object object;
  co_await unless_stopped(assign(object, std::move(work)));
  co_return to_text(std::move(object));
}

Task<> Call::unless_stopped(Task<> task) {
  const bool is_done = co_await race(std::move(task), stop.wait());
  if (is_done) co_return;
  if (!service.cancel_all.is_set()) fail(Fault::ConnectionLost, "the client hung up");
  fail(Fault::SessionEnded,
       "the server is shutting down; attach to a detached session again, or make a new one");
}

Origin Call::origin() const {
  return {new_id(), exchange.connection().peer_address(),
          http::checked_traceparent(exchange.head().field("traceparent"))};
}

Audit::Subject Call::subject(const SandboxSpec& sandbox, const ExecSpec& exec) const {
  return {caller.tenant.name, origin(), sandbox, exec};
}

Audit::Subject Call::subject(const Session& session, const CellSpec& cell) const {
  Audit::Subject made = subject(session.spec().sandbox, cell.exec);
  made.language = cell.language;
  made.session = session.id();
  made.packages = session.info().packages();
  return made;
}

Task<> Call::audit_failure(const Audit::Subject& subject, Task<> work) {
  std::optional<Error> error = Error(Fault::ConnectionLost, "the call was cancelled");
  const ScopeExit leave([&] {
    const bool was_turned_away =
        error && (error->retry_after() > 0 || error->fault() == Fault::IsolationUnavailable);
    if (error && !was_turned_away) service.audit.record(subject, *error);
  });
  try {
    co_await std::move(work);
  } catch (const std::exception& failure) {
    error = as_error(failure);
    throw;
  }
  error.reset();
}

Task<Result> Call::record(Audit::Subject subject, Task<Result> run) {
  const auto place = service.runs.insert(service.runs.end(), {subject, stop});
  active_ = &*place;
  const ScopeExit leave([&] {
    active_ = nullptr;
    service.runs.erase(place);
  });
  Result result;
  co_await audit_failure(subject, assign(result, std::move(run)));
  service.record(subject, result);
  co_return result;
}

Task<Result> Call::record_step(const RunSpec& spec, Task<Result> run) {
  Result result = co_await record(subject(spec.sandbox, spec.exec), std::move(run));
  if (result.status != Status::Cancelled) co_return result;
  if (service.cancel_all.is_set()) throw shutdown_error();
  fail(Fault::ConnectionLost, "the run was cancelled");
}

Task<std::string> Call::report(Audit::Subject subject, Task<Result> run,
                               DownloadCollector* downloads) {
  const Result result = co_await record(std::move(subject), std::move(run));
  co_return co_await text_of(result, downloads);
}

void Call::set_input(std::string bytes) {
  input_bytes_ = std::move(bytes);
  input_ = HeldInput(input_bytes_);
}

Task<std::string> Call::read_input() { co_return input_.next(); }

Task<> Call::write_output(wire::Stdio stdio, std::string_view bytes) {
  if (is_streamed_ && wants_output_) events.push_output(stdio, bytes);
  return events.until_room();
}

void Call::report_start() {
  if (active_ != nullptr && !std::exchange(active_->has_started, true))
    service.audit.record_start(active_->subject);
}

void Call::report_progress(std::string_view line) {
  if (is_streamed_) events.push("progress", {{"message", to_utf8(line)}});
}

void Call::report_warning(const Warning& warning) {
  const std::string text = to_utf8(warning.message);
  if (is_streamed_) events.push("progress", {{"message", "warning: " + text}, {"warning", text}});
}

void Call::report_ports(const json::array& ports) {
  if (is_streamed_) events.push("ports", {{"exposed_ports", ports}});
}

Task<bool> Call::call_tool(const ToolCall& call) {
  if (!is_streamed_) co_return false;
  events.push("tool_call",
              {{"call", call.id}, {"name", call.name}, {"arguments", to_utf8(call.arguments)}});
  co_await events.until_room();
  co_return true;
}

}  // namespace cloche::server
