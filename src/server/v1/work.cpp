// The routes by which a caller sees and ends their own work, and an admin anyone's.
#include "server/v1/session_call.h"

namespace cloche::server {
namespace {

namespace json = boost::json;
using S = Schema;

const Tenant* scope_of(const Caller& caller) { return caller.is_admin ? nullptr : &caller.tenant; }

bool may_see(const Caller& caller, const ActiveRun& run) {
  return caller.is_admin || run.subject.key == caller.tenant.name;
}

json::object item_for(const ActiveRun& run) {
  const Audit::Subject& subject = run.subject;
  const char* in_session = subject.language ? "cell" : "command";
  return {{"id", subject.origin.run},
          {"kind", subject.session.empty() ? "run" : in_session},
          {"key", subject.key},
          {"state", run.has_started ? "running" : "waiting"},
          {"age", seconds_of(Clock::now() - run.arrival)},
          {"label", text_or_null(subject.exec.id)},
          {"session", text_or_null(subject.session)},
          {"memory_mb", subject.sandbox.memory_mb},
          {"problem", nullptr}};
}

std::string_view state_of(const SessionInfo& session) {
  if (session.is_paused) return session.is_saved ? "saved" : "paused";
  return session.is_busy ? "running" : "idle";
}

json::object item_for(const SessionInfo& session) {
  return {{"id", session.id},
          {"kind", "session"},
          {"key", session.owner},
          {"state", state_of(session)},
          {"age", seconds_of(session.age)},
          {"label", text_or_null(session.spec.exec.id)},
          {"session", nullptr},
          {"memory_mb", session.spec.sandbox.memory_mb},
          {"problem", nullptr}};
}

Task<json::object> list_for(Call& call) {
  const auto overview = co_await call.service.sessions.overview(scope_of(call.caller));
  json::object reply;
  auto& all = reply["work"].emplace_array();
  for (const auto& [id, problem] : overview.damaged) {
    json::object item{{"id", to_utf8(id)}, {"kind", "session"}, {"state", "damaged"}};
    for (const char* unknown : {"key", "age", "label", "session", "memory_mb"})
      item[unknown] = nullptr;
    item["problem"] = to_utf8(problem);
    all.emplace_back(std::move(item));
  }
  for (const SessionInfo& session : overview.sessions) all.emplace_back(item_for(session));
  for (const ActiveRun& run : call.service.runs) {
    if (may_see(call.caller, run)) all.emplace_back(item_for(run));
  }
  co_return reply;
}

Task<json::object> end_for(Call& call, std::string id) {
  for (const ActiveRun& run : call.service.runs) {
    if (run.subject.origin.run != id || !may_see(call.caller, run)) continue;
    run.stop.set();
    co_return json::object();
  }
  const std::string cause = cat("the key ", quote(call.caller.tenant.name), " killed it");
  try {
    co_await shielded(call.service.sessions.close(id, scope_of(call.caller), cause));
  } catch (const Error& error) {
    if (error.fault() != Fault::NotFound) throw;
    fail(Fault::NotFound, "this key can see no run or session ", quote(id), "; see `cloche ps`");
  }
  co_return json::object();
}

Task<> list_work(Service& service, Exchange& exchange, const Caller& caller) {
  Call call(service, exchange, caller);
  co_await call.respond_unless_stopped(list_for(call));
}

Task<> end_work(Service& service, Exchange& exchange, const Caller& caller) {
  Call call(service, exchange, caller);
  co_await call.respond_unless_stopped(end_for(call, std::string(exchange.segment(2))));
}

}  // namespace

// clang-format off
Routes work_routes() {
  const Schema text = S::string().or_null();
  const Schema item = S::object({
      {"id", S::string()},
      {"kind", S::among({"session", "run", "cell", "command"})},
      {"key", text},
      {"state", S::among({"waiting", "running", "idle", "paused", "saved", "damaged"})},
      {"age", S::number().or_null().described("Seconds.")},
      {"label", text.described("The request's id.")},
      {"session", text.described("Of a cell or a command.")},
      {"memory_mb", S::integer().or_null()},
      {"problem", text.described("What is wrong with a damaged session.")}});
  return {
      {.method = "GET", .path = "/v1/work", .handle = list_work, .auth = Auth::Known,
       .id = "listWork", .summary = "The caller's sessions and runs, or for an admin everyone's.",
       .reply = {reply_schema({{"work", S::list(item)}}).named("Work")}},
      {.method = "DELETE", .path = "/v1/work/{id}", .handle = end_work, .auth = Auth::Known,
       .id = "endWork", .summary = "Cancel one of those runs, or end a session for good.",
       .reply = {done_schema()}},
  };
}
// clang-format on

}  // namespace cloche::server
