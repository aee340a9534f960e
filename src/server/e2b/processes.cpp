// The process service of E2B's daemon. Each process is one of the session's background commands.
#include <csignal>

#include "api/json/compound_fields.h"
#include "base/base64.h"
#include "server/e2b/connect.h"
#include "server/e2b/network.h"

namespace cloche::server::e2b {
namespace {

namespace json = boost::json;
using In = const Field&;
using SharedCommand = std::shared_ptr<BackgroundCommand>;

constexpr Duration kTimeToDie = 10s;

json::object process_event(const char* kind, json::object content = {}) {
  json::object message;
  message["event"].emplace_object()[kind] = std::move(content);
  return message;
}

json::object data_event(const char* stream, std::string_view bytes) {
  return process_event("data", {{stream, to_base64(bytes)}});
}

json::object end_event(const Result& result) {
  const bool has_exited = result.status == Status::Exited;
  json::object end{{"exitCode", has_exited ? result.exit_code : -1},
                   {"exited", has_exited},
                   {"status", has_exited ? cat("exit status ", result.exit_code) : result.reason}};
  if (!result.ok()) end["error"] = json::value(end["status"]);
  return process_event("end", std::move(end));
}

bool is_live_process(const BackgroundCommand& command) {
  return command.result() == nullptr && command.command().watch == wire::Watch::None;
}

// The field `process` of a message, which names one by its pid or by its tag.
FieldReaders::value_type selector(Session& session, SharedCommand& found) {
  return {"process", [&](In in) {
            int64_t pid = -1;
            std::optional<std::string> tag;
            read_nested(in, {{"pid", [&](In id) { pid = id.whole(); }},
                             {"tag", [&](In id) { tag = id.text(); }}});
            for (const auto& [number, command] : session.commands().background()) {
              if (is_live_process(*command) &&
                  (command->pid() == pid || command->command().exec.id == tag))
                found = command;
            }
            if (!found)
              fail(Fault::NotFound, "the sandbox has no running process ", to_text(in.value));
          }};
}

BackgroundCommand& selected(const SharedCommand& command) {
  if (!command) refuse("the request names no process; give its pid");
  return *command;
}

FieldReaders::value_type terminal_field(json::value& size) {
  return {"pty",
          [&](In in) { read_nested(in, {{"size", [&](In given) { size = given.value; }}}); }};
}

FieldReaders::value_type input_field(std::string& bytes) {
  const auto decode = [&](In in) {
    const auto given = from_base64(in.text());
    if (!given) in.expected("base64");
    bytes = *given;
  };
  return {"input", [decode](In in) { read_nested(in, {{"stdin", decode}, {"pty", decode}}); }};
}

Task<> send_output(Request& request, RpcCall& call, SharedCommand command,
                   OutputLog::Position from) {
  const bool has_terminal = static_cast<bool>(command->command().terminal);
  const char* for_errors = has_terminal ? "pty" : "stderr";
  co_await command->until_started();
  const json::object started = process_event("start", {{"pid", command->pid()}});
  co_await call.send(started);
  for (bool has_ended = false; !has_ended;) {
    const auto slice = co_await command->read_since(from, 1h);
    from = slice.end;
    has_ended = slice.has_ended;
    std::string events;
    for (const size_t index : {0, 1}) {
      const auto& [bytes, size] = slice.streams.at(index);
      if (size > bytes.size())
        events += envelope(data_event(
            for_errors, cat("cloche: ", size - bytes.size(),
                            " bytes of output were dropped, as they were read too slowly\n")));
      if (!bytes.empty())
        events += envelope(data_event(index == 0 && !has_terminal ? "stdout" : for_errors, bytes));
    }
    if (!events.empty()) co_await request.send(std::move(events), kConnectStream);
  }
  if (request.session->state().has_ended())
    throw ended_error(request.session->state().cause_of_end());
  Result result = *command->result();
  request.session->sandbox().move_notices_to(result);
  if (const std::string lines = notices_in(result, request.caller.ceilings); !lines.empty())
    co_await call.send(data_event(for_errors, lines));
  if (result.status == Status::Timeout) throw Error(Fault::FileError, result.reason, 0, ETIMEDOUT);
  co_await call.send(end_event(result));
}

// The client's going does not end the process. A terminal may be open for ever.
Task<> follow(Request& request, RpcCall& call, SharedCommand command, OutputLog::Position from) {
  if (command->command().terminal) request.stop_blocking_drain();
  return request.session->sandbox().hold(send_output(request, call, std::move(command), from));
}

Task<> start_and_follow(Request& request, RpcCall& call) {
  Session& session = *request.session;
  json::object fields{{"user", call.user}};
  json::array argv{""};
  bool keeps_stdin = true;
  const auto add_arguments = [&](In in) {
    for (const std::string& argument : in.texts()) argv.emplace_back(argument);
  };
  const FieldReaders of_process = {{"cmd", [&](In in) { argv[0] = in.value; }},
                                   {"args", add_arguments},
                                   {"envs", [&](In in) { fields["env_vars"] = in.value; }},
                                   {"cwd", [&](In in) { fields["cwd"] = in.text(); }}};
  json::value size;
  const FieldReaders readers = {{"process", [&](In in) { read_nested(in, of_process); }},
                                terminal_field(size),
                                {"tag", [&](In in) { fields["id"] = in.value; }},
                                {"stdin", [&](In in) { keeps_stdin = in.flag(); }}};
  co_await call.read_fields(readers);
  fields["argv"] = std::move(argv);
  if (!keeps_stdin && size.is_null()) fields["stdin"] = "";
  fields["terminal"] = std::move(size);
  CommandSpec command =
      command_for(session, call.defaults, std::move(fields), request.caller.ceilings);
  if (const auto limit =
          parse_number<uint32_t>(request.exchange.head().field("connect-timeout-ms"));
      limit > 0U)
    command.exec.timeout = limit.value_or(0) / 1000.0;
  command.origin = request.origin();
  const uint64_t number = co_await session.commands().start(command);
  request.service.audit.record_start(subject_of(session, command));
  co_await follow(request, call, session.commands().find(number), OutputLog::Position());
}

Task<> find_and_follow(Request& request, RpcCall& call) {
  SharedCommand command;
  co_await request.session->sandbox().hold(request.session->sandbox().wake());
  const FieldReaders readers = {selector(*request.session, command)};
  co_await call.read_fields(readers);
  co_await follow(request, call, command, selected(command).end_of_output());
}

template <Task<> (*kWork)(Request&, RpcCall&)>
Task<> stream_events(Request& request) {
  RpcCall call(request);
  co_await call.stream(kWork(request, call), process_event("keepalive"));
}

Task<> list_processes(Request& request) {
  co_await request.read_fields(FieldReaders());
  json::object reply;
  auto& all = reply["processes"].emplace_array();
  for (const auto& [number, command] : request.session->commands().background()) {
    if (!is_live_process(*command)) continue;
    const CommandSpec& spec = command->command();
    const json::object config{
        {"cmd", spec.exec.args[0]},
        {"args", json::array(spec.exec.args.begin() + 1, spec.exec.args.end())},
        {"envs", object_of(spec.exec.env_vars)},
        {"cwd", to_utf8(spec.cwd)}};
    all.emplace_back(json::object{
        {"pid", command->pid()}, {"tag", text_or_null(spec.exec.id)}, {"config", config}});
  }
  co_await request.reply(200, std::move(reply));
}

// Reads the request, with one more field besides `process`, and then acts on that process.
Task<> act_on_process(Request& request, FieldReaders readers,
                      std::function<Task<>(BackgroundCommand&)> act) {
  SharedCommand command;
  readers.push_back(selector(*request.session, command));
  co_await request.read_fields(readers);
  co_await request.watching(
      request.unless_stopped(request.session->sandbox().use(act(selected(command)))));
  co_await request.reply(200, json::object());
}

Task<> send_input(Request& request) {
  std::string bytes;
  const FieldReaders readers = {input_field(bytes)};
  co_await act_on_process(request, readers,
                          [&](BackgroundCommand& command) { return command.write(bytes, false); });
}

Task<> close_stdin(Request& request) {
  return act_on_process(request, {},
                        [](BackgroundCommand& command) { return command.write("", true); });
}

Task<> resize(Request& request) {
  json::value size;
  const FieldReaders readers = {terminal_field(size)};
  co_await act_on_process(request, readers, [&](BackgroundCommand& command) {
    return command.resize(terminal_from({"pty", size}));
  });
}

Task<> deliver(BackgroundCommand& command, uint8_t signal) {
  command.kill(signal);
  if (signal == SIGKILL) co_await within(kTimeToDie, command.until_ended());
}

Task<> send_signal(Request& request) {
  uint8_t signal = SIGKILL;
  const FieldReaders readers = {{"signal", [&](In in) {
                                   if (in.text() == "SIGNAL_SIGTERM") signal = SIGTERM;
                                   if (signal != SIGTERM && in.text() != "SIGNAL_SIGKILL")
                                     in.expected("SIGNAL_SIGKILL or SIGNAL_SIGTERM");
                                 }}};
  co_await act_on_process(request, readers,
                          [&](BackgroundCommand& command) { return deliver(command, signal); });
}

Task<> pass_input_on(Request& request, RpcCall& call) {
  SharedCommand command;
  std::string bytes;
  const FieldReaders readers = {
      {"start", [&](In in) { read_nested(in, {selector(*request.session, command)}); }},
      {"data", [&](In in) { read_nested(in, {input_field(bytes)}); }},
      {"keepalive", [](In) {}}};
  while (true) {
    const auto message = co_await call.next();
    if (!message) break;
    bytes.clear();
    read_fields(*message, readers);
    co_await request.session->sandbox().use(selected(command).write(bytes, false));
  }
}

Task<> stream_input(Request& request) {
  RpcCall call(request);
  request.stop_blocking_drain();
  co_await pass_input_on(request, call);
  const std::string bytes = envelope(json::object()) + envelope(json::object(), true);
  co_await request.send(bytes, kConnectStream, true);
}

}  // namespace

Routes process_routes() {
  return {{"POST", "/process.Process/Start", stream_events<start_and_follow>},
          {"POST", "/process.Process/Connect", stream_events<find_and_follow>},
          {"POST", "/process.Process/List", list_processes},
          {"POST", "/process.Process/SendInput", send_input},
          {"POST", "/process.Process/StreamInput", stream_input},
          {"POST", "/process.Process/CloseStdin", close_stdin},
          {"POST", "/process.Process/Update", resize},
          {"POST", "/process.Process/SendSignal", send_signal}};
}

}  // namespace cloche::server::e2b
