#include "server/v1/session_call.h"

#include "api/json/fields.h"
#include "api/json/requests.h"
#include "api/validation.h"
#include "base/scope_exit.h"
#include "wire/pattern.h"

namespace cloche::server {

namespace json = boost::json;
using S = Schema;

json::object describe(const SessionInfo& session) {
  const SessionSpec& settings = session.spec;
  const SandboxSpec& sandbox = settings.sandbox;
  json::array tools;
  for (const Tool& tool : settings.tools) tools.emplace_back(tool.name);
  json::object object{{"id", session.id},
                      {"label", text_or_null(settings.exec.id)},
                      {"language", name_of(sandbox.language)},
                      {"memory_mb", sandbox.memory_mb},
                      {"cpus", sandbox.cpus},
                      {"disk_mb", sandbox.disk_mb},
                      {"idle_timeout", settings.idle_timeout},
                      {"max_lifetime", settings.max_lifetime},
                      {"age", seconds_of(session.age)},
                      {"idle", seconds_of(session.idle)},
                      {"busy", session.is_busy},
                      {"paused", session.is_paused},
                      {"detached", settings.is_detached},
                      {"saved", session.is_saved},
                      {"on_idle", session.pauses_when_idle ? "pause" : "end"},
                      {"on_failure", settings.rolls_back ? "rollback" : "keep"},
                      {"cells", session.record.history.count()},
                      {"start", name_of(session.base_result.start)}};
  object["metadata"] = object_of(settings.metadata);
  object["root"] = sandbox.root;
  object["cwd"] = to_utf8(settings.folders.cwd);
  object["home"] = to_utf8(settings.folders.home);
  object["tools"] = std::move(tools);
  object["packages"] = array_of(session.packages());
  object["allow_network"] = sandbox.network.is_open();
  const auto& domains = sandbox.network.allowed_domains;
  object["allowed_domains"] = domains ? json::value(array_of(*domains)) : json::value();
  object["allow_registries"] = sandbox.network.allow_registries;
  auto& secrets = object["secrets"].emplace_object();
  for (const auto& [name, secret] : sandbox.network.secrets)
    secrets[name] = {{"hosts", array_of(secret.hosts)}, {"has_value", !secret.value.empty()}};
  object["exposed_ports"] = to_json(session.base_result.exposed_ports);
  object["isolation"] = to_json(session.base_result.isolation);
  add_warnings(object, session.notices);
  return object;
}

json::object describe(const Session& session) {
  const SessionSandbox::Usage usage = session.sandbox().usage();
  json::object object = describe(session.info());
  object["usage"] = {{"cpu_seconds", seconds_of(usage.cpu)},
                     {"memory_mb", usage.memory_bytes / kMiB},
                     {"disk_mb", usage.disk_bytes / kMiB}};
  return object;
}

Schema session_schema() {
  const Schema seconds = S::number().described("Seconds.");
  const Schema usage = S::object(
      {{"cpu_seconds", S::number()}, {"memory_mb", S::integer()}, {"disk_mb", S::integer()}});
  const Schema session = S::object({
      {"event", S::among({"session", "result"}).optional()},
      {"id", S::string()},
      {"label", S::string().or_null().described("The request's id.")},
      {"language", S::string()},
      {"memory_mb", S::integer()},
      {"cpus", S::number()},
      {"disk_mb", S::integer()},
      {"idle_timeout", seconds},
      {"max_lifetime", seconds},
      {"age", seconds},
      {"idle", seconds},
      {"busy", S::boolean()},
      {"paused", S::boolean()},
      {"detached", S::boolean().described("No connection holds it, so it outlives its server.")},
      {"saved", S::boolean().described("It is on the disk as it is now.")},
      {"on_idle", S::among({"end", "pause"})},
      {"warnings", S::list(S::string()).described("Those that its next result will have.")},
      {"warning_codes", S::list(S::string())},
      {"on_failure", S::among({"keep", "rollback"})},
      {"cells", S::integer()},
      {"start", start_schema()},
      {"metadata", S::map(S::string())},
      {"usage",
       usage.described("As the host measures it. A list of sessions leaves it out.").optional()},
      {"root", S::boolean()},
      {"cwd", S::string().described("Where relative paths start.")},
      {"home", S::string().described("What ~ stands for.")},
      {"tools", S::list(S::string())},
      {"packages", S::list(S::string()).described("As they were named.")},
      {"allow_network", S::boolean()},
      {"allowed_domains", S::list(S::string()).or_null()},
      {"allow_registries", S::boolean()},
      {"secrets",
       S::map(S::object({{"hosts", S::list(S::string())}, {"has_value", S::boolean()}}))},
      {"exposed_ports", exposed_ports_schema()},
      {"port", exposed_port_schema().described("The one that was just exposed.").optional()},
      {"isolation", isolation_schema()},
  });
  return session.named("Session");
}

Schema sessions_schema() {
  const Schema event = S::among({"sessions", "result"}).optional();
  return S::object({{"event", event}, {"sessions", S::list(session_schema())}}).named("Sessions");
}

Schema::Properties::value_type hold_parameter() {
  const Schema flag = S::boolean().by_default(false).described(
      "In a stream: send the reply as an event, and end the new sessions when the connection "
      "closes.");
  return {"hold", flag.optional()};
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
  call.stop_blocking_drain();
  for (const auto& session : sessions) co_await session->until_gone();
  throw ended_error(sessions.back()->state().cause_of_end());
}

uint64_t SessionCall::number() const {
  const auto text = exchange.segment(4);
  if (const auto number = parse_number<uint64_t>(text)) return *number;
  fail(Fault::NotFound, quote(text), " is not the number of a command or a call; check the path");
}

FileCall::FileCall(Service& service, Exchange& exchange, const Caller& caller)
    : SessionCall(service, exchange, caller),
      user(query.text("user").value_or("")),
      folders(session->spec().folders) {
  const std::string cwd = query.text("cwd").value_or("");
  check_login({.root = session->spec().sandbox.root, .user = user, .cwd = cwd});
  folders.cwd = wire::in_guest(cwd, folders);
}

std::string FileCall::resolve(std::string_view field, const std::string& path) const {
  check_guest_path(field, path);
  return wire::in_guest(path, folders);
}

Routes with_file_parameters(Routes routes) {
  const Schema user = S::string().described("Who acts. By default the session's user.");
  const Schema cwd = S::string().described("Where relative paths start. By default the session's.");
  for (Route& route : routes)
    route.query.insert(route.query.end(), {{"user", user.optional()}, {"cwd", cwd.optional()}});
  return routes;
}

void add_stream(json::object& reply, const char* name, std::string_view bytes, uint64_t size,
                bool is_cut) {
  reply[name] = bytes_to_json(bytes);
  reply.emplace("truncated", json::object());
  if (is_cut) reply["truncated"].as_object()[name] = size;
}

Schema position_schema() {
  return S::list(S::integer().at_least(0)).with("minItems", 2).with("maxItems", 2);
}

Schema output_schema() {
  const Schema output = reply_schema(
      {{"stdout", S::bytes()},
       {"stderr", S::bytes()},
       {"truncated", truncated_schema()},
       {"ended", S::boolean().described("Only for a command.").optional()},
       {"position", position_schema()
                        .described("For a command: the bytes of stdout, and of stderr, so far.")
                        .optional()}});
  return output.named("Output");
}

}  // namespace cloche::server
