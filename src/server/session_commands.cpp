#include <csignal>

#include "server/sessions.h"

namespace cloche::server {
namespace {

namespace json = boost::json;

constexpr Duration kEndlessWait = 24h * 3650;

FieldReaders::value_type timeout_reader(Duration& patience) {
  return {"timeout", [&patience](const Field& in) {
            if (in.number() < 0) in.expected("0 or more seconds");
            patience = from_seconds(std::min(in.number(), in_seconds(kEndlessWait)));
          }};
}

Task<json::object> start(Session& session, CommandRequest command) {
  const uint64_t number = co_await session.start_command(std::move(command));
  co_return json::object{{"command", number}};
}

Task<> signal_now(BackgroundCommand& command, uint8_t signal) { co_return command.kill(signal); }

Task<json::object> send_signal(Session& session, BackgroundCommand& command, uint8_t signal) {
  co_await session.use(signal_now(command, signal));
  co_return json::object();
}

Task<json::object> next_output(Session& session, BackgroundCommand& command, Duration patience) {
  BackgroundCommand::Output output;
  co_await session.use(assign(output, command.read(patience)));
  json::object reply;
  add_stream(reply, "stdout", output.out.bytes(), output.out.total(), output.out.is_cut());
  add_stream(reply, "stderr", output.err.bytes(), output.err.total(), output.err.is_cut());
  reply["ended"] = output.has_ended;
  co_return reply;
}

Task<json::object> feed_command(Session& session, BackgroundCommand& command, std::string bytes,
                                bool then_close) {
  co_await session.use(command.write(bytes, then_close));
  co_return json::object();
}

Task<std::string> outcome_within(SessionCall& call, BackgroundCommand& command, Duration patience) {
  co_await call.unless_stopped(
      call.session->use(either(command.until_ended(), sleep_for(patience))));
  const auto& result = command.result();
  std::string text = "null";
  if (result) text = co_await text_of(*result);
  co_return cat(R"({"result":)", text, '}');
}

}  // namespace

Task<> run_command(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller, {"output"});
  Session& session = *call.session;
  CommandRequest command;
  co_await call.read_json([&](const json::object& body) {
    command = command_from(body, session.request(), caller.ceilings);
  });
  call.fit_output(command.request);
  command.peer = exchange.socket().peer_address();
  if (!command.background) {
    call.set_input(std::move(command.input));
    auto run = session.run_command(command, call, call.stop);
    co_return co_await call.respond(call.report(subject_of(session, command), std::move(run)));
  }
  co_await call.respond_unless_stopped(start(session, std::move(command)));
}

Task<> read_command(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  const auto command = call.session->command(call.number());
  Duration patience = kEndlessWait;
  const FieldReaders readers = {timeout_reader(patience)};
  co_await call.read_fields(readers);
  co_await call.respond_unless_stopped(next_output(*call.session, *command, patience));
}

Task<> write_command(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  const auto command = call.session->command(call.number());
  std::string bytes;
  bool then_close = false;
  const FieldReaders readers = {{"stdin", [&](const Field& in) { bytes = in.bytes(); }},
                                {"close", [&](const Field& in) { then_close = in.flag(); }}};
  co_await call.read_fields(readers);
  co_await call.respond_unless_stopped(
      feed_command(*call.session, *command, std::move(bytes), then_close));
}

Task<> wait_for_command(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  const auto command = call.session->command(call.number());
  Duration patience = kEndlessWait;
  const FieldReaders readers = {timeout_reader(patience)};
  co_await call.read_fields(readers);
  co_await call.respond(outcome_within(call, *command, patience));
}

Task<> kill_command(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  const auto command = call.session->command(call.number());
  int64_t signal = SIGKILL;
  const FieldReaders readers = {{"signal", [&](const Field& in) {
                                   signal = in.whole();
                                   if (signal < 1 || signal > 64) in.expected("from 1 to 64");
                                 }}};
  co_await call.read_fields(readers);
  co_await call.respond_unless_stopped(
      send_signal(*call.session, *command, static_cast<uint8_t>(signal)));
}

}  // namespace cloche::server
