// The routes that save a session: checkpoints, rollbacks, forks and pauses.
#include "server/v1/session_call.h"

namespace cloche::server {
namespace {

namespace json = boost::json;
using S = Schema;

json::object describe_checkpoint(const Checkpoint& checkpoint) {
  return {{"id", checkpoint.id},
          {"cells", checkpoint.record.history.count()},
          {"size", checkpoint.machine->bytes}};
}

Task<json::object> checkpoint_of(Session& session) {
  const SharedCheckpoint checkpoint = co_await session.checkpoint(true);
  co_return describe_checkpoint(*checkpoint);
}

Task<json::object> discard(Session& session, SharedCheckpoint checkpoint) {
  co_await session.discard(std::move(checkpoint));
  co_return json::object();
}

Task<json::object> described_after(Task<> step, const Session& session) {
  co_await std::move(step);
  co_return describe(session);
}

Task<json::object> fork_and_hold(SessionCall& call, size_t count, SharedCheckpoint checkpoint,
                                 bool holds) {
  auto forks = co_await call.service.sessions.fork(*call.session, count,
                                                   std::exchange(checkpoint, nullptr), !holds);
  json::object reply;
  auto& all = reply["sessions"].emplace_array();
  for (const auto& fork : forks) {
    call.service.audit.record("opened", fork->info(), "", call.origin());
    all.emplace_back(describe(*fork));
  }
  if (!holds) co_return reply;
  call.events.push("sessions", std::move(reply));
  co_return co_await hold(call, std::move(forks));
}

Task<> make_checkpoint(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  co_await call.read_fields(FieldReaders());
  co_await call.respond_unless_stopped(checkpoint_of(*call.session));
}

Task<> list_checkpoints(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  json::object reply;
  auto& all = reply["checkpoints"].emplace_array();
  for (const auto& checkpoint : call.session->checkpoints().kept())
    all.emplace_back(describe_checkpoint(*checkpoint));
  co_await call.respond_with(std::move(reply));
}

Task<> discard_checkpoint(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  SharedCheckpoint checkpoint = call.session->checkpoints().find(exchange.segment(4));
  co_await call.respond_unless_stopped(discard(*call.session, std::move(checkpoint)));
}

Task<> roll_back(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  Session& session = *call.session;
  std::optional<std::string> id;
  const FieldReaders readers = {{"checkpoint", [&](const Field& in) { id = in.text(); }}};
  co_await call.read_fields(readers);
  auto step = session.roll_back(session.checkpoints().find(id));
  co_await call.respond_unless_stopped(described_after(std::move(step), session));
}

Task<> fork_session(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  const bool holds = wants_hold(call);
  int64_t count = 1;
  std::optional<std::string> id;
  const FieldReaders readers = {{"count",
                                 [&](const Field& in) {
                                   count = in.whole();
                                   if (count < 1 || count > kMostForks)
                                     in.expected(cat("from 1 to ", kMostForks));
                                 }},
                                {"checkpoint", [&](const Field& in) { id = in.text(); }}};
  co_await call.read_fields(readers);
  SharedCheckpoint checkpoint = id ? call.session->checkpoints().find(id) : nullptr;
  co_await call.respond_unless_stopped(fork_and_hold(call, count, std::move(checkpoint), holds));
}

Task<> pause_session(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  co_await call.read_fields(FieldReaders());
  co_await call.respond_unless_stopped(
      described_after(call.session->pauser().pause(), *call.session));
}

}  // namespace

// clang-format off
Routes checkpoint_routes() {
  const Schema checkpoint =
      reply_schema({{"id", S::string()},
                    {"cells", S::integer().described("How many had run.")},
                    {"size", S::integer().described("In bytes.")}}).named("Checkpoint");
  const Schema id = S::string().or_null().optional();
  const Schema rollback = S::object({{"checkpoint", id.described("By default the latest.")}});
  const Schema fork =
      S::object({{"count", S::integer().between(1, kMostForks).or_null().by_default(1).optional()},
                 {"checkpoint", id.described("By default the session as it is.")}});
  return {
      {.method = "GET", .path = "/v1/sessions/{id}/checkpoints", .handle = list_checkpoints,
       .auth = Auth::Known, .id = "listCheckpoints", .summary = "The checkpoints, oldest first.",
       .reply = {reply_schema({{"checkpoints", S::list(checkpoint)}}).named("Checkpoints")}},
      {.method = "POST", .path = "/v1/sessions/{id}/checkpoints", .handle = make_checkpoint,
       .id = "checkpoint",
       .summary = "Save the session's memory, processes and files, in turn with the cells.",
       .reply = {checkpoint}},
      {.method = "DELETE", .path = "/v1/sessions/{id}/checkpoints/{checkpoint}",
       .handle = discard_checkpoint, .auth = Auth::Known, .id = "discardCheckpoint",
       .summary = "Discard a checkpoint.", .reply = {done_schema()}},
      {.method = "POST", .path = "/v1/sessions/{id}/rollback", .handle = roll_back,
       .id = "rollback", .summary = "Go back to a checkpoint.",
       .request = {{rollback.named("RollbackRequest").optional()}}, .reply = {session_schema()}},
      {.method = "POST", .path = "/v1/sessions/{id}/fork", .handle = fork_session, .id = "fork",
       .summary = "Open copies of the session: all of them, or none.", .query = {hold_parameter()},
       .request = {{fork.named("ForkRequest").optional()}}, .reply = {sessions_schema()}},
      {.method = "POST", .path = "/v1/sessions/{id}/pause", .handle = pause_session, .id = "pause",
       .summary = "Free the sandbox's memory, until a call needs it. A detached session is saved.",
       .reply = {session_schema()}},
  };
}
// clang-format on

}  // namespace cloche::server
