#include "server/sessions.h"

namespace cloche::server {
namespace {

namespace json = boost::json;

constexpr int64_t kMostForks = 64;

json::object describe_checkpoint(const Checkpoint& checkpoint) {
  return {{"id", checkpoint.id},
          {"cells", checkpoint.record.history.count()},
          {"size", checkpoint.vm->bytes}};
}

Task<json::object> checkpoint_of(Session& session) {
  const SharedCheckpoint checkpoint = co_await session.checkpoint(true);
  co_return describe_checkpoint(*checkpoint);
}

Task<json::object> described_after(Task<> step, const Session& session) {
  co_await std::move(step);
  co_return describe(session);
}

Task<json::object> fork_and_hold(SessionCall& call, size_t count, SharedCheckpoint checkpoint,
                                 bool holds) {
  auto forks =
      co_await call.service.sessions.fork(*call.session, count, std::exchange(checkpoint, nullptr));
  json::object reply;
  auto& all = reply["sessions"].emplace_array();
  for (const auto& fork : forks) all.emplace_back(describe(*fork));
  if (!holds) co_return reply;
  call.events.push("sessions", std::move(reply));
  co_return co_await hold(call, std::move(forks));
}

}  // namespace

Task<> make_checkpoint(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  co_await call.read_fields(FieldReaders());
  co_await call.respond_unless_stopped(checkpoint_of(*call.session));
}

Task<> list_checkpoints(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  json::object reply;
  auto& all = reply["checkpoints"].emplace_array();
  for (const auto& checkpoint : call.session->checkpoints())
    all.emplace_back(describe_checkpoint(*checkpoint));
  co_await call.respond_with(std::move(reply));
}

Task<> discard_checkpoint(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  call.session->discard(call.session->find_checkpoint(exchange.segment(4)));
  co_await call.respond_with(json::object());
}

Task<> roll_back(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  Session& session = *call.session;
  std::optional<std::string> id;
  const FieldReaders readers = {{"checkpoint", [&](const Field& in) { id = in.text(); }}};
  co_await call.read_fields(readers);
  auto step = session.roll_back(session.find_checkpoint(id));
  co_await call.respond_unless_stopped(described_after(std::move(step), session));
}

Task<> fork_session(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller, {"hold"});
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
  SharedCheckpoint checkpoint = id ? call.session->find_checkpoint(id) : nullptr;
  co_await call.respond_unless_stopped(fork_and_hold(call, count, std::move(checkpoint), holds));
}

Task<> pause_session(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  co_await call.read_fields(FieldReaders());
  co_await call.respond_unless_stopped(described_after(call.session->pause(), *call.session));
}

}  // namespace cloche::server
