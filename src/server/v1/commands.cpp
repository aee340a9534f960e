// The routes for a session's commands.
#include <csignal>

#include "api/json/compound_fields.h"
#include "api/json/fields.h"
#include "api/json/requests.h"
#include "server/v1/session_call.h"

namespace cloche::server {
namespace {

namespace json = boost::json;
using S = Schema;

constexpr Duration kEndlessWait = 24h * 3650;

FieldReaders::value_type timeout_reader(Duration& timeout) {
  return {"timeout", [&timeout](const Field& in) {
            if (in.number() < 0) in.expected("0 or more seconds");
            timeout = from_seconds(std::min(in.number(), in_seconds(kEndlessWait)));
          }};
}

Task<json::object> start(SessionCall& call, CommandSpec command) {
  const uint64_t number = co_await call.session->commands().start(command);
  call.service.audit.record_start(subject_of(*call.session, command));
  co_return json::object{{"command", number}};
}

Task<> signal_now(BackgroundCommand& command, uint8_t signal) { co_return command.kill(signal); }

Task<json::object> send_signal(Session& session, BackgroundCommand& command, uint8_t signal) {
  co_await session.sandbox().use(signal_now(command, signal));
  co_return json::object();
}

Task<json::object> next_output(Session& session, BackgroundCommand& command, Duration timeout) {
  BackgroundCommand::Output output;
  co_await session.sandbox().use(assign(output, command.read(timeout)));
  json::object reply;
  add_stream(reply, "stdout", output.out.bytes(), output.out.total(), output.out.is_cut());
  add_stream(reply, "stderr", output.err.bytes(), output.err.total(), output.err.is_cut());
  reply["ended"] = output.has_ended;
  reply["position"] = json::array{output.end[0], output.end[1]};
  co_return reply;
}

Task<json::object> output_since(Session& session, BackgroundCommand& command,
                                OutputLog::Position from, Duration timeout) {
  BackgroundCommand::Slice slice;
  co_await session.sandbox().use(assign(slice, command.read_since(from, timeout)));
  json::object reply;
  const auto& [out, err] = slice.streams;
  add_stream(reply, "stdout", out.bytes, out.size, out.size > out.bytes.size());
  add_stream(reply, "stderr", err.bytes, err.size, err.size > err.bytes.size());
  reply["ended"] = slice.has_ended;
  reply["position"] = json::array{slice.end[0], slice.end[1]};
  co_return reply;
}

OutputLog::Position position_from(const Field& in) {
  const json::array* pair = in.value.if_array();
  const auto is_count = [](const json::value& item) {
    return item.is_int64() && item.get_int64() >= 0;
  };
  if (pair == nullptr || pair->size() != 2 || !std::ranges::all_of(*pair, is_count))
    in.expected("the position from an earlier read, or [0, 0]");
  return {pair->front().to_number<uint64_t>(), pair->back().to_number<uint64_t>()};
}

Task<json::object> listing_of(Session& session) {
  json::object reply;
  auto& all = reply["commands"].emplace_array();
  for (const auto& [number, command] : session.commands().background()) {
    const CommandSpec& spec = command->command();
    all.emplace_back(json::object{{"command", number},
                                  {"pid", command->pid()},
                                  {"argv", array_of(spec.exec.args)},
                                  {"terminal", static_cast<bool>(spec.terminal)},
                                  {"running", command->result() == nullptr}});
  }
  co_return reply;
}

Task<json::object> feed_command(Session& session, BackgroundCommand& command, std::string bytes,
                                bool then_close) {
  co_await session.sandbox().use(command.write(bytes, then_close));
  co_return json::object();
}

Task<std::string> outcome_within(SessionCall& call, BackgroundCommand& command, Duration timeout) {
  co_await call.unless_stopped(
      call.session->sandbox().use(either(command.until_ended(), sleep_for(timeout))));
  const Result* result = command.result();
  std::string text = "null";
  if (result != nullptr) text = co_await text_of(*result);
  co_return cat(R"({"result":)", text, '}');
}

Task<> run_command(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  Session& session = *call.session;
  CommandSpec command;
  const SessionSpec spec = session.spec();
  co_await call.read_json(
      [&](const json::object& body) { command = command_from(body, spec, caller.ceilings); });
  call.fit_output(command.exec);
  command.origin = call.origin();
  if (!command.background) {
    call.set_input(std::move(command.exec.input));
    auto run = session.commands().run(command, call, call.stop);
    co_return co_await call.respond(call.report(subject_of(session, command), std::move(run)));
  }
  co_await call.respond_unless_stopped(start(call, std::move(command)));
}

Task<> read_command(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  const auto command = call.session->commands().find(call.number());
  Duration timeout = kEndlessWait;
  std::optional<OutputLog::Position> since;
  const FieldReaders readers = {timeout_reader(timeout),
                                {"since", [&](const Field& in) { since = position_from(in); }}};
  co_await call.read_fields(readers);
  auto reading = since ? output_since(*call.session, *command, *since, timeout)
                       : next_output(*call.session, *command, timeout);
  co_await call.respond_unless_stopped(std::move(reading));
}

Task<> list_commands(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  co_await call.respond_unless_stopped(listing_of(*call.session));
}

Task<> write_command(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  const auto command = call.session->commands().find(call.number());
  std::string bytes;
  bool then_close = false;
  const FieldReaders readers = {{"stdin", [&](const Field& in) { bytes = in.bytes(); }},
                                {"close", [&](const Field& in) { then_close = in.flag(); }}};
  co_await call.read_fields(readers);
  co_await call.respond_unless_stopped(
      feed_command(*call.session, *command, std::move(bytes), then_close));
}

Task<json::object> resize(Session& session, BackgroundCommand& command, wire::TerminalSize size) {
  co_await session.sandbox().use(command.resize(size));
  co_return json::object();
}

Task<> resize_terminal(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  const auto command = call.session->commands().find(call.number());
  wire::TerminalSize size;
  co_await call.read_json(
      [&](const json::object& body) { size = terminal_from({"the body", body}); });
  co_await call.respond_unless_stopped(resize(*call.session, *command, size));
}

Task<> wait_for_command(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  const auto command = call.session->commands().find(call.number());
  Duration timeout = kEndlessWait;
  const FieldReaders readers = {timeout_reader(timeout)};
  co_await call.read_fields(readers);
  co_await call.respond(outcome_within(call, *command, timeout));
}

Task<> kill_command(Service& service, Exchange& exchange, const Caller& caller) {
  SessionCall call(service, exchange, caller);
  const auto command = call.session->commands().find(call.number());
  int64_t signal = SIGKILL;
  const FieldReaders readers = {{"signal", [&](const Field& in) {
                                   signal = in.whole();
                                   if (signal < 1 || signal > 64) in.expected("from 1 to 64");
                                 }}};
  co_await call.read_fields(readers);
  co_await call.respond_unless_stopped(
      send_signal(*call.session, *command, static_cast<uint8_t>(signal)));
}

}  // namespace

// clang-format off
Routes command_routes() {
  const Schema seconds = S::number().at_least(0).or_null().described("By default, no limit.");
  const Schema timeout = S::object({{"timeout", seconds.optional()}}).named("Patience").optional();
  const Schema number = S::integer().described("Its number, if it is in the background.");
  const Schema started = S::one_of({result_schema(), reply_schema({{"command", number}})});
  const Schema result = result_schema().or_null().described("Null while the command runs.");
  const Schema input =
      S::object({{"stdin", S::bytes().optional()}, {"close", S::boolean().optional()}});
  const Schema signal = S::integer().between(1, 64).by_default(SIGKILL);
  const Schema since = position_schema().or_null().described(
      "Read from here, and take nothing from other readers. By default, take the unread output.");
  const Schema reading = S::object({{"timeout", seconds.optional()}, {"since", since.optional()}});
  const Schema listed = S::object(
      {{"command", S::integer()}, {"argv", S::list(S::string())}, {"terminal", S::boolean()},
       {"running", S::boolean()}, {"pid", S::integer().described("In the guest; 0 if unknown.")}});
  return {
      {.method = "GET", .path = "/v1/sessions/{id}/commands", .handle = list_commands,
       .auth = Auth::Known, .id = "listCommands", .summary = "List the background commands.",
       .reply = {reply_schema({{"commands", S::list(listed)}}).named("Commands")}},
      {.method = "POST", .path = "/v1/sessions/{id}/commands", .handle = run_command,
       .id = "runCommand", .summary = "Run a program, with no shell.",
       .query = {output_parameter()},
       .request = {{request_schema(kCommand).named("CommandRequest")}},
       .reply = {started.named("CommandReply")}},
      {.method = "POST", .path = "/v1/sessions/{id}/commands/{number}/read", .handle = read_command,
       .id = "readCommand", .summary = "Wait for new output.", .request = {{reading.optional()}},
       .reply = {output_schema()}},
      {.method = "POST", .path = "/v1/sessions/{id}/commands/{number}/write",
       .handle = write_command, .id = "writeCommand",
       .summary = "Write to the command's stdin, or close it.", .request = {{input.optional()}},
       .reply = {done_schema()}},
      {.method = "POST", .path = "/v1/sessions/{id}/commands/{number}/resize",
       .handle = resize_terminal, .id = "resizeTerminal", .summary = "Change the terminal's size.",
       .request = {{terminal_schema()}}, .reply = {done_schema()}},
      {.method = "POST", .path = "/v1/sessions/{id}/commands/{number}/wait",
       .handle = wait_for_command, .id = "waitForCommand", .summary = "Wait for the command's end.",
       .request = {{timeout}}, .reply = {reply_schema({{"result", result}}).named("Waited")}},
      {.method = "POST", .path = "/v1/sessions/{id}/commands/{number}/kill", .handle = kill_command,
       .auth = Auth::Known, .id = "killCommand", .summary = "Send the command a signal.",
       .request = {{S::object({{"signal", signal.optional()}}).optional()}},
       .reply = {done_schema()}},
  };
}
// clang-format on

}  // namespace cloche::server
