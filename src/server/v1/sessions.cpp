// The routes that open, use and close a session.
#include "api/json/fields.h"
#include "api/json/requests.h"
#include "api/validation.h"
#include "base/scope_exit.h"
#include "server/v1/session_call.h"

namespace cloche::server {
namespace {

namespace json = boost::json;
using S = Schema;

// `session` is set by the time that `installing` has ended.
Task<> audit_packages(Call& call, const SandboxSpec& wanted, const ExecSpec& exec,
                      const std::shared_ptr<Session>& session, Task<> installing) {
  if (wanted.packages.empty()) co_return co_await std::move(installing);
  Audit::Subject subject = call.subject(wanted, exec);
  if (session) subject.session = session->id();
  co_await call.audit_failure(subject, std::move(installing));
  subject.session = session->id();
  call.service.audit.record_installation(subject);
}

Task<json::object> open_and_hold(Call& call, SessionSpec spec, bool holds) {
  std::shared_ptr<Session> session;
  auto opening = assign(
      session,
      call.with_image(spec.sandbox, call.service.sessions.open(spec, call.caller.tenant, call)));
  co_await audit_packages(call, spec.sandbox, spec.exec, session, std::move(opening));
  call.service.audit.record("opened", session->info(), "", call.origin());
  if (const auto& ports = session->sandbox().base_result().exposed_ports; !ports.empty())
    call.report_ports(to_json(ports));
  if (!holds) co_return describe(*session);
  call.events.push("session", describe(*session));
  co_return co_await hold(call, std::vector(1, session));
}

Task<json::object> close(Call& call) {
  std::string id(call.exchange.segment(2));
  co_await shielded(call.service.sessions.close(id, &call.caller.tenant, "it was closed"));
  co_return json::object();
}

Task<json::object> sessions_of(Call& call) {
  const auto overview = co_await call.service.sessions.overview(&call.caller.tenant);
  json::object reply;
  auto& all = reply["sessions"].emplace_array();
  for (const SessionInfo& session : overview.sessions) all.emplace_back(describe(session));
  co_return reply;
}

Task<json::object> done_after(Task<> work) {
  co_await std::move(work);
  co_return json::object();
}

Task<json::object> install(SessionCall& call, SandboxSpec wanted) {
  auto installing = call.session->cells().install(wanted, call.caller.ceilings, call);
  const ExecSpec no_code;
  co_await audit_packages(call, wanted, no_code, call.session, std::move(installing));
  co_return describe(*call.session);
}

Task<std::string> summary_of(Session& session, size_t max_chars) {
  json::object reply;
  const std::string text = co_await session.cells().summary(max_chars);
  reply["summary"] = text;
  co_return to_text(reply);
}

Task<json::object> background_output_of(Session& session) {
  const wire::Backlog backlog = co_await session.commands().take_background_output();
  json::object reply;
  add_stream(reply, "stdout", backlog.out, backlog.out_size, backlog.out_size > backlog.out.size());
  add_stream(reply, "stderr", backlog.err, backlog.err_size, backlog.err_size > backlog.err.size());
  co_return reply;
}

Task<> open_session(Service& service, Exchange& exchange, const Caller& caller) {
  Call call(service, exchange, caller);
  const bool holds = wants_hold(call);
  SessionSpec spec;
  co_await call.read_json(
      [&](const json::object& body) { spec = session_from(body, caller.ceilings); });
  call.resolve_image(spec.sandbox);
  call.fit_output(spec.exec);
  spec.is_detached = !holds;
  co_await call.respond_unless_stopped(open_and_hold(call, std::move(spec), holds));
}

Task<> list_sessions(Service& service, Exchange& exchange, const Caller& caller) {
  Call call(service, exchange, caller);
  co_await call.respond_unless_stopped(sessions_of(call));
}

Task<> show_session(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  co_await call.respond_with(describe(*call.session));
}

Task<> close_session(Service& service, Exchange& exchange, const Caller& caller) {
  Call call(service, exchange, caller);
  co_await call.respond_unless_stopped(close(call));
}

Task<> run_cell(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  Session& session = *call.session;
  CellSpec cell;
  const SessionSpec spec = session.spec();
  co_await call.read_json(
      [&](const json::object& body) { cell = cell_from(body, spec, caller.ceilings); });
  call.fit_output(cell.exec);
  Audit::Subject subject = call.subject(session, cell);
  co_await call.respond(
      call.report(std::move(subject), session.cells().run(cell, call, call.stop)));
}

Task<> answer_tool_call(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  std::string answer = co_await call.read_text();
  if (answer.size() > kLargestToolMessage) {
    fail(Fault::TooLarge,
         "a tool's answer is larger than 16 MiB; write the data to a file instead");
  }
  call.session->cells().tool_calls().answer(call.number(), std::move(answer));
  co_await call.respond_with(json::object());
}

Task<> interrupt_session(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  co_await call.read_fields(FieldReaders());
  json::object reply;
  reply["interrupted"] = call.session->sandbox().interrupt();
  co_await call.respond_with(std::move(reply));
}

Task<> reset_session(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  std::optional<Language> language;
  std::optional<std::string> context;
  const FieldReaders readers = {
      {"language", [&](const Field& in) { language = parse_interpreted_language(in.text()); }},
      {"context", [&](const Field& in) { check_context(context.emplace(in.text())); }}};
  co_await call.read_fields(readers);
  auto resetting = call.session->cells().reset(language, context);
  co_await call.respond_unless_stopped(done_after(std::move(resetting)));
}

Task<> reboot_session(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  co_await call.read_fields(FieldReaders());
  co_await call.respond_unless_stopped(done_after(call.session->reboot()));
}

Task<> set_lifetime(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  double seconds = -1;
  std::string then = "end";
  const FieldReaders readers = {{"seconds", [&](const Field& in) { seconds = in.number(); }},
                                {"then", [&](const Field& in) { then = in.text(); }}};
  co_await call.read_fields(readers);
  const int64_t most = caller.ceilings.max_lifetime;
  const int64_t left = most - (call.session->age() / 1s);
  if (seconds < 0 || seconds > static_cast<double>(left))
    refuse("seconds must be from 0 to ", left,
           ", when the session reaches the ceiling max_lifetime");
  if (then != "end" && then != "pause") refuse("then is ", quote(then), "; choose end or pause");
  auto setting = call.session->set_lifetime(seconds, then == "pause", most);
  co_await call.respond_unless_stopped(done_after(std::move(setting)));
}

Task<> install_packages(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  const json::object body = co_await call.read_object();
  SandboxSpec spec = installation_from(body, call.session->spec(), caller.ceilings);
  co_await call.respond_unless_stopped(install(call, std::move(spec)));
}

Task<> show_history(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  json::object reply;
  auto& cells = reply["history"].emplace_array();
  for (const History::Entry& cell : call.session->history().entries())
    cells.emplace_back(cloche::to_json(cell));
  co_await call.respond_with(std::move(reply));
}

Task<> show_summary(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  co_await call.respond(summary_of(*call.session, call.query.count("max_chars", 2000)));
}

Task<> take_background_output(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  co_await call.read_fields(FieldReaders());
  co_await call.respond_unless_stopped(background_output_of(*call.session));
}

Schema history_schema() {
  const Schema cell = S::object({{"number", S::integer()},
                                 {"language", S::string()},
                                 {"code", S::string()},
                                 {"status", S::among(kStatusNames)},
                                 {"exit_code", S::integer()},
                                 {"state", interpreter_state_schema()},
                                 {"outcome", S::string()},
                                 {"duration_ms", S::number()}});
  return reply_schema({{"history", S::list(cell)}}).named("History");
}

Schema tool_answer_schema() {
  const Schema base = S::string().described("The nearest of Python's built-in exceptions.");
  const Schema error = S::object(
      {{"name", S::string().optional()}, {"message", S::string()}, {"base", base.optional()}});
  return S::one_of({S::object({{"value", S()}}), S::object({{"error", error}})});
}

}  // namespace

// clang-format off
Routes session_routes() {
  const Schema max_chars = S::integer().at_least(0).by_default(2000);
  const Schema name = S::string().or_null().optional();
  return {
      {.method = "POST", .path = "/v1/sessions/{id}/execute", .handle = run_cell, .id = "runCell",
       .summary = "Run a cell. Hanging up interrupts it. Calls of tools need a stream.",
       .query = {output_parameter()}, .request = {{request_schema(kCell).named("CellRequest")}},
       .reply = {result_schema()}},
      {.method = "POST", .path = "/v1/sessions", .handle = open_session, .id = "openSession",
       .summary = "Open a session. Its language, timeout and limits are the defaults of its cells.",
       .query = {hold_parameter()},
       .request = {{request_schema(kSession).named("SessionRequest").optional()}},
       .reply = {session_schema()}},
      {.method = "GET", .path = "/v1/sessions", .handle = list_sessions, .auth = Auth::Known,
       .id = "listSessions", .summary = "The caller's sessions, oldest first.",
       .reply = {sessions_schema()}},
      {.method = "GET", .path = "/v1/sessions/{id}", .handle = show_session, .auth = Auth::Known,
       .id = "showSession", .summary = "One session.", .reply = {session_schema()}},
      {.method = "DELETE", .path = "/v1/sessions/{id}", .handle = close_session,
       .auth = Auth::Known, .id = "closeSession", .summary = "End the session.",
       .reply = {done_schema()}},
      {.method = "POST", .path = "/v1/sessions/{id}/calls/{number}", .handle = answer_tool_call,
       .auth = Auth::Known, .id = "answerCall",
       .summary = "Answer a tool_call event, in up to 16 MiB.", .request = {{tool_answer_schema()}},
       .reply = {done_schema()}},
      {.method = "POST", .path = "/v1/sessions/{id}/interrupt", .handle = interrupt_session,
       .auth = Auth::Known, .id = "interrupt",
       .summary = "Stop the cell and the foreground commands.",
       .reply = {reply_schema({{"interrupted", S::boolean()}}).named("Interrupted")}},
      {.method = "POST", .path = "/v1/sessions/{id}/reset", .handle = reset_session, .id = "reset",
       .summary = "Forget the variables of one language or context, or of all.",
       .request = {{S::object({{"language", name}, {"context", name}}).optional()}},
       .reply = {done_schema()}},
      {.method = "POST", .path = "/v1/sessions/{id}/reboot", .handle = reboot_session,
       .id = "reboot", .summary = "End every process of a detached session, and keep its files.",
       .reply = {done_schema()}},
      {.method = "POST", .path = "/v1/sessions/{id}/lifetime", .handle = set_lifetime,
       .id = "setLifetime", .summary = "End the session, or pause it, in so many seconds.",
       .request = {{S::object({{"seconds", S::number().at_least(0)},
                               {"then", S::among({"end", "pause"}).optional()}})}},
       .reply = {done_schema()}},
      {.method = "POST", .path = "/v1/sessions/{id}/install", .handle = install_packages,
       .id = "install", .summary = "Add packages, in turn with the cells.",
       .request = {{request_schema(kInstall).named("InstallRequest")}},
       .reply = {session_schema()}},
      {.method = "GET", .path = "/v1/sessions/{id}/history", .handle = show_history,
       .auth = Auth::Known, .id = "history", .summary = "The last cells, oldest first.",
       .reply = {history_schema()}},
      {.method = "GET", .path = "/v1/sessions/{id}/summary", .handle = show_summary,
       .id = "summary", .summary = "The last outcome and the variables, for a prompt.",
       .query = {{"max_chars", max_chars.optional()}},
       .reply = {reply_schema({{"summary", S::string()}}).named("Summary")}},
      {.method = "POST", .path = "/v1/sessions/{id}/background_output",
       .handle = take_background_output, .auth = Auth::Known, .id = "takeBackgroundOutput",
       .summary = "Take what cells have printed after their end.", .reply = {output_schema()}},
  };
}
// clang-format on

}  // namespace cloche::server
