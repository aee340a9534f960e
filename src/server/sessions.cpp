#include "server/sessions.h"

#include "base/scope_exit.h"

namespace cloche::server {
namespace {

namespace json = boost::json;

double seconds_of(Duration duration) { return std::round(in_seconds(duration) * 1000) / 1000; }

Task<> audit_packages(Call& call, const Request& request, const std::shared_ptr<Session>& session,
                      Task<> installing) {
  std::exception_ptr failure;
  std::optional<Error> error;
  try {
    co_await std::move(installing);
  } catch (const std::exception& cause) {
    failure = std::current_exception();
    error = as_error(cause);
  }
  Audit::Subject subject = call.subject(request);
  if (session) subject.session = session->id();
  if (!request.packages.empty())
    error ? call.record(subject, *error) : call.service.audit.record_installation(subject);
  if (failure) std::rethrow_exception(failure);
}

Task<json::object> open_and_hold(Call& call, SessionRequest request, bool holds) {
  std::shared_ptr<Session> session;
  auto opening = call.service.sessions.open(request, call.caller.tenant, call.progress());
  co_await audit_packages(call, request.request, session, assign(session, std::move(opening)));
  if (const auto& ports = session->blank().exposed_ports; !ports.empty())
    call.report_ports(to_json(ports));
  if (!holds) co_return describe(*session);
  call.events.push("session", describe(*session));
  co_return co_await hold(call, std::vector(1, session));
}

Task<json::object> close(Session& session) {
  session.end("it was closed");
  co_await session.until_gone();
  co_return json::object();
}

Task<json::object> reset(Session& session, std::optional<Language> language) {
  co_await session.reset(language);
  co_return json::object();
}

Task<json::object> install(SessionCall& call, Request request) {
  auto installing = call.session->install(request, call.caller.ceilings, call.progress());
  co_await audit_packages(call, request, call.session, std::move(installing));
  co_return describe(*call.session);
}

Task<std::string> summary_of(Session& session, size_t max_chars) {
  json::object reply;
  const std::string text = co_await session.summary(max_chars);
  reply["summary"] = text;
  co_return to_text(reply);
}

Task<json::object> background_output_of(Session& session) {
  const wire::Backlog backlog = co_await session.take_background_output();
  json::object reply;
  add_stream(reply, "stdout", backlog.out, backlog.out_size, backlog.out_size > backlog.out.size());
  add_stream(reply, "stderr", backlog.err, backlog.err_size, backlog.err_size > backlog.err.size());
  co_return reply;
}

}  // namespace

json::object describe(const Session& session) {
  const SessionRequest& settings = session.request();
  const Request& request = settings.request;
  json::array tools;
  for (const Tool& tool : settings.tools) tools.emplace_back(tool.name);
  json::object object{{"id", session.id()},
                      {"label", request.id.empty() ? json::value() : json::value(request.id)},
                      {"language", name_of(request.language)},
                      {"memory_mb", request.memory_mb},
                      {"cpus", request.cpus},
                      {"disk_mb", request.disk_mb},
                      {"idle_timeout", settings.idle_timeout},
                      {"max_lifetime", settings.max_lifetime},
                      {"age", seconds_of(session.age())},
                      {"idle", seconds_of(session.idle_time())},
                      {"busy", session.is_busy()},
                      {"paused", session.is_paused()},
                      {"on_failure", settings.rolls_back ? "rollback" : "keep"},
                      {"cells", session.history().count()},
                      {"start", name_of(session.blank().start)}};
  object["tools"] = std::move(tools);
  const auto packages = session.packages();
  object["packages"] = json::array(packages.begin(), packages.end());
  object["exposed_ports"] = to_json(session.blank().exposed_ports);
  object["isolation"] = to_json(session.blank().isolation);
  return object;
}

bool wants_hold(const Call& call) {
  const bool holds = call.query.flag("hold", false);
  if (holds && !call.is_streamed())
    refuse("hold needs a stream; send Accept: application/x-ndjson");
  return holds;
}

Task<json::object> hold(Call& call, std::vector<std::shared_ptr<Session>> sessions) {
  const ScopeExit leave([&] {
    // A drain cancels the cells first, so that they have results.
    if (call.service.cancel_all.is_set()) return;
    for (const auto& session : sessions) session->end("the client that held it has gone");
  });
  call.let_drain_pass();
  for (const auto& session : sessions) co_await session->until_gone();
  throw ended_error(sessions.back()->ending());
}

uint64_t SessionCall::number() const {
  const auto text = exchange.segment(4);
  if (const auto number = parse_number<uint64_t>(text)) return *number;
  fail(Fault::NotFound, quote(text), " is not the number of a command or a call; check the path");
}

void add_stream(json::object& reply, const char* name, std::string_view bytes, uint64_t size,
                bool is_cut) {
  reply[name] = bytes_to_json(bytes);
  reply.emplace("truncated", json::object());
  if (is_cut) reply["truncated"].as_object()[name] = size;
}

Task<> open_session(Service& service, Exchange& exchange, const Caller& caller) {
  Call call(service, exchange, caller, {"hold"});
  const bool holds = wants_hold(call);
  SessionRequest request;
  co_await call.read_json(
      [&](const json::object& body) { request = session_request_from(body, caller.ceilings); });
  call.resolve_image(request.request);
  call.fit_output(request.request);
  co_await call.respond_unless_stopped(open_and_hold(call, std::move(request), holds));
}

Task<> list_sessions(Service& service, Exchange& exchange, const Caller& caller) {
  Call call(service, exchange, caller, {});
  json::object reply;
  auto& all = reply["sessions"].emplace_array();
  for (const auto& session : service.sessions.of(caller.tenant))
    all.emplace_back(describe(*session));
  co_await call.respond_with(std::move(reply));
}

Task<> show_session(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  co_await call.respond_with(describe(*call.session));
}

Task<> close_session(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  co_await call.respond_unless_stopped(close(*call.session));
}

Task<> run_cell(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller, {"output"});
  Session& session = *call.session;
  Submission cell;
  co_await call.read_json([&](const json::object& body) {
    cell = cell_from(body, session.request(), caller.ceilings);
  });
  call.fit_output(cell.request);
  Audit::Subject subject = call.subject(cell.request);
  subject.session = session.id();
  subject.packages = session.packages();
  co_await call.respond(call.report(std::move(subject), session.run_cell(cell, call, call.stop)));
}

Task<> answer_tool_call(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  std::string answer = co_await call.read_text();
  if (answer.size() > kLargestToolMessage) {
    fail(Fault::TooLarge,
         "a tool's answer is larger than 16 MiB; write the data to a file instead");
  }
  call.session->tool_calls().answer(call.number(), std::move(answer));
  co_await call.respond_with(json::object());
}

Task<> interrupt_session(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  co_await call.read_fields(FieldReaders());
  json::object reply;
  reply["interrupted"] = call.session->interrupt();
  co_await call.respond_with(std::move(reply));
}

Task<> reset_session(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  std::optional<Language> language;
  const FieldReaders readers = {
      {"language", [&](const Field& in) { language = parse_language(in.text()); }}};
  co_await call.read_fields(readers);
  co_await call.respond_unless_stopped(reset(*call.session, language));
}

Task<> install_packages(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  Request request;
  co_await call.read_json([&](const json::object& body) {
    request = installation_from(body, call.session->request(), caller.ceilings);
  });
  co_await call.respond_unless_stopped(install(call, std::move(request)));
}

Task<> show_history(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  json::object reply;
  auto& cells = reply["history"].emplace_array();
  for (const History::Entry& cell : call.session->history().entries()) {
    cells.emplace_back(
        json::object{{"number", cell.number},
                     {"language", name_of(cell.language)},
                     {"code", to_utf8(cell.code)},
                     {"status", name_of(cell.status)},
                     {"exit_code", cell.exit_code},
                     {"state", to_json(cell.state)},
                     {"outcome", cell.outcome},
                     {"duration_ms", static_cast<double>(cell.duration / 100us) / 10}});
  }
  co_await call.respond_with(std::move(reply));
}

Task<> show_summary(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller, {"max_chars"});
  co_await call.respond(summary_of(*call.session, call.query.count("max_chars", 2000)));
}

Task<> take_background_output(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  co_await call.read_fields(FieldReaders());
  co_await call.respond_unless_stopped(background_output_of(*call.session));
}

}  // namespace cloche::server
