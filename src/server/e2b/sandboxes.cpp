// The routes of E2B's API that make sandboxes, and change them.
#include "api/json/requests.h"
#include "base/authority.h"
#include "base/scope_exit.h"
#include "server/e2b/network.h"
#include "server/e2b/request.h"

namespace cloche::server::e2b {
namespace {

namespace json = boost::json;
using In = const Field&;

// The clients choose their features by this version of E2B's daemon.
constexpr const char* kEnvdVersion = "0.6.4";

FieldReaders::value_type timeout_field(int64_t& seconds, const Ceilings& ceilings) {
  return {"timeout", [&seconds, most = ceilings.max_lifetime](In in) {
            seconds = in.whole();
            if (seconds < 0 || seconds > most)
              in.expected(cat("from 0 to ", most, " seconds (max_lifetime)"));
          }};
}

std::string domain_for(const Request& request) {
  const std::string authority = request.exchange.head().field("host");
  const PortHosts& hosts = request.service.port_hosts;
  const std::string host = host_in(authority);
  if (!hosts.is_configured() && host.starts_with("api.") && host != "api.localhost")
    refuse("E2B_DOMAIN needs the server's setting port_url; have it set to https://*.",
           printable(authority.substr(4)));
  return hosts.domain(authority);
}

json::object access_to(const Request& request, const Session& session) {
  json::object reply = identify(session.info());
  reply["envdAccessToken"] = token_for(session.spec(), "envd");
  reply["trafficAccessToken"] = token_for(session.spec(), "traffic");
  reply["domain"] = domain_for(request);
  return reply;
}

// Besides templates, a sandbox can start from any image that the key may use.
Template template_named(const Request& request, const std::string& reference) {
  Template source = Template::named(reference);
  if (is_built_in(source.name)) return source;
  if (auto found = request.templates().find(reference)) return std::move(*found);
  source.image = reference;
  const auto& offered = request.service.config.service.images;
  if (reference == "default" || request.images().has(reference) ||
      std::ranges::count(offered, reference, image::short_name) > 0)
    return source;
  fail(Fault::NotFound, "the template ", quote(reference),
       " does not exist for this key; build it first");
}

SessionSpec spec_from(const Request& request, const json::object& body, Annotation& note) {
  const Ceilings& ceilings = request.caller.ceilings;
  const json::value* name = body.if_contains("templateID");
  Template source =
      template_named(request, name != nullptr ? Field{"templateID", *name}.text() : "base");
  NetworkRequest network;
  json::object metadata;
  const FieldReaders of_resume = {{"enabled", [&](In in) { note.auto_resume = in.flag(); }}};
  const auto add_variables = [&](In in) {
    for (auto& [variable, value] : in.text_map()) source.env[variable] = value;
  };
  read_fields(
      body,
      {{"templateID", [](In) {}},
       timeout_field(note.timeout, ceilings),
       {"cpuCount", [&](In in) { source.cpus = in.number(); }},
       {"memoryMB", [&](In in) { source.memory_mb = in.whole(); }},
       {"metadata", [&](In in) { metadata = object_of(in.text_map()); }},
       {"envVars", add_variables},
       {"autoPause", [&](In in) { note.auto_pause = in.flag(); }},
       {"autoResume", [&](In in) { read_nested(in, of_resume); }},
       {"autoPauseMemory", [&](In in) { note.has_memory = note.auto_pause_memory = in.flag(); }},
       {"secure", [](In in) { std::ignore = in.flag(); }},  // Every sandbox is.
       {"allow_internet_access", [&](In in) { network.wants_internet = in.flag(); }},
       {"network", [&](In in) { read_nested(in, network.readers()); }},
       not_served("iam"),
       {"mcp",
        [](In) {
          refuse("Failed to start MCP gateway: Cloche has none; start the servers as commands");
        }},
       not_served("pausedRetentionSeconds"),
       not_served("volumeMounts")});
  json::object fields = request_for(source, ceilings);
  for (const auto& field : network.policy(ceilings)) fields[field.key()] = field.value();
  fields["metadata"] = std::move(metadata);
  fields["image"] = source.image;
  SessionSpec spec = session_from(fields, ceilings);
  request.resolve_image(spec.sandbox);
  spec.is_detached = true;
  note.template_id = source.name;
  note.defaults = source.defaults;
  note.is_public = network.is_public;
  return spec;
}

// A sandbox's time counts from the opening of its session.
Task<> begin(Request& request, Session& session, Annotation note) {
  note.started = std::floor((unix_seconds() - in_seconds(session.age())) * 1000) / 1000;
  request.service.audit.record("opened", session.info(), "", request.origin());
  co_await session.annotate(note.to_text());
  co_await set_timeout(session, note.timeout, request.caller.ceilings);
}

Task<> open_sandbox(Request& request, SessionSpec spec, Annotation note) {
  const auto session =
      co_await request.service.sessions.open(std::move(spec), request.caller.tenant, request);
  const ScopeExit leave([&] {
    if (!request.session) session->close("it could not be set up");
  });
  co_await start_services(*session, note.defaults, request.caller.ceilings);
  co_await begin(request, *session, std::move(note));
  request.session = session;
}

Task<> create(Request& request) {
  domain_for(request);  // It throws before a sandbox is made.
  Annotation note;
  note.timeout = std::min(note.timeout, request.caller.ceilings.max_lifetime);
  const json::object body = co_await request.read_object();
  SessionSpec spec = spec_from(request, body, note);
  co_await request.watching(
      request.unless_stopped(open_sandbox(request, std::move(spec), std::move(note))));
  co_await request.reply(201, access_to(request, *request.session));
}

Task<> kill(Request& request) {
  const std::string id = request.segment(1);
  const auto found = co_await request.service.sessions.look_up(id);
  if (!found || !is_sandbox(*found) || found->owner != request.caller.tenant.name)
    fail(Fault::NotFound, "the sandbox ", quote(id), " was not found");
  co_await shielded(request.service.sessions.close(id, &request.caller.tenant, "it was killed"));
  co_await request.reply(204);
}

Task<> note_memory(Session& session, bool has_memory) {
  Annotation note = Annotation::of(session.spec());
  note.has_memory = has_memory;
  return session.annotate(note.to_text());
}

// For a sandbox that is running, this can only make the timeout longer.
Task<> connect(Request& request) {
  Session& session = *request.session;
  const Ceilings& ceilings = request.caller.ceilings;
  int64_t seconds = Annotation().timeout;
  bool wants_memory = true;
  const FieldReaders readers = {timeout_field(seconds, ceilings),
                                {"memory", [&](In in) { wants_memory = in.flag(); }},
                                not_served("cpuCount"),
                                not_served("memoryMB"),
                                not_served("autoPause")};
  co_await request.read_fields(readers);
  const bool was_paused = is_paused(session.info());
  const double left =
      session.spec().pause_at.value_or(session.spec().max_lifetime) - in_seconds(session.age());
  if (was_paused && !wants_memory) co_await note_memory(session, false);
  if (was_paused)
    co_await request.watching(request.unless_stopped(resume(session, seconds, ceilings)));
  if (!was_paused && static_cast<double>(seconds) > left)
    co_await set_timeout(session, seconds, ceilings);
  co_await request.reply(was_paused ? 201 : 200, access_to(request, session));
}

void check_running(const Session& session) {
  if (is_paused(session.info()))
    throw Error(Fault::FileError, "the sandbox is paused; connect to it first", 0, EEXIST);
}

Task<> change_timeout(Request& request) {
  int64_t seconds = -1;
  const FieldReaders readers = {timeout_field(seconds, request.caller.ceilings)};
  co_await request.read_fields(readers);
  if (seconds < 0) refuse("the request has no timeout; give one in seconds");
  check_running(*request.session);
  co_await set_timeout(*request.session, seconds, request.caller.ceilings);
  co_await request.reply(204);
}

Task<> pause(Request& request) {
  bool keeps_memory = true;
  const FieldReaders readers = {{"memory", [&](In in) { keeps_memory = in.flag(); }},
                                not_served("requireHealthyGuest")};
  co_await request.read_fields(readers);
  Session& session = *request.session;
  check_running(session);
  co_await request.watching(request.unless_stopped(session.pauser().pause()));
  co_await note_memory(session, keeps_memory);
  co_await session.set_lifetime(0, true, request.caller.ceilings.max_lifetime);
  co_await request.reply(204);
}

Task<> fork(Request& request) {
  Annotation note = Annotation::of(request.session->spec());
  note.timeout = Annotation().timeout;
  note.has_memory = note.auto_pause_memory;
  int64_t count = 1;
  const FieldReaders readers = {timeout_field(note.timeout, request.caller.ceilings),
                                {"count", [&](In in) { count = in.whole(); }}};
  co_await request.read_fields(readers);
  if (count < 1 || count > kMostForks)
    refuse("count is ", count, "; it must be from 1 to ", kMostForks);
  std::vector<std::shared_ptr<Session>> forks;
  auto forking =
      assign(forks, request.service.sessions.fork(*request.session, count, nullptr, true));
  co_await request.watching(request.unless_stopped(std::move(forking)));
  json::array all;
  for (const auto& each : forks) {
    co_await begin(request, *each, note);
    all.emplace_back(json::object()).as_object()["sandbox"] = access_to(request, *each);
  }
  co_await request.reply(201, std::move(all));
}

Task<> update_network(Request& request) {
  Session& session = *request.session;
  const Ceilings& ceilings = request.caller.ceilings;
  NetworkRequest network;
  FieldReaders readers = network.readers();
  std::erase_if(readers, [](const auto& reader) { return reader.first == "allowPublicTraffic"; });
  co_await request.read_fields(readers);
  co_await session.network().set_outgoing(
      network_from(network.policy(ceilings), session.spec(), ceilings));
  request.service.audit.record("changed", session.info(), "", request.origin());
  co_await request.reply(204);
}

Task<> keep_snapshot(Request& request, Template& made) {
  const Templates templates = request.templates();
  const Fd changes = co_await request.session->changed_files();
  co_await templates.keep(made, request.session->sandbox().hardware().image, changes.get());
}

Task<> snapshot(Request& request) {
  const SessionSpec& spec = request.session->spec();
  Template made{.name = "snapshot-" + new_id().substr(0, 16)};
  const FieldReaders readers = {
      {"name", [&](In in) { made = Template::named(in.text()); }},
      {"memory", [](In in) {
         if (in.flag()) refuse("Cloche's snapshots keep no memory; use fork, or pause");
       }}};
  co_await request.read_fields(readers);
  if (is_built_in(made.name))
    refuse(quote(made.name), " is the default template; choose another name");
  if (!spec.sandbox.root || !request.caller.ceilings.allow_root)
    refuse("a snapshot needs root; have the setting allow_root set");
  made.build_id = new_build_id();
  made.sandbox_id = request.session->id();
  made.created = unix_seconds();
  made.defaults = Annotation::of(spec).defaults;
  made.env = spec.exec.env_vars;
  made.cpus = spec.sandbox.cpus;
  made.memory_mb = spec.sandbox.memory_mb;
  co_await request.watching(request.unless_stopped(keep_snapshot(request, made)));
  json::object reply{{"snapshotID", made.reference()}, {"names", json::array{made.reference()}}};
  co_await request.reply(201, std::move(reply));
}

}  // namespace

json::object identify(const SessionInfo& session) {
  return {{"sandboxID", session.id},
          {"templateID", Annotation::of(session.spec).template_id},
          {"clientID", "cloche"},
          {"envdVersion", kEnvdVersion},
          {"cpuCount", static_cast<int64_t>(std::ceil(session.spec.sandbox.cpus))},
          {"memoryMB", session.spec.sandbox.memory_mb}};
}

Routes sandbox_routes() {
  return {{"POST", "/sandboxes", create},
          {"POST", "/v2/sandboxes", create},
          {"DELETE", "/sandboxes/{id}", kill},
          {"POST", "/sandboxes/{sandbox}/connect", connect},
          {"POST", "/v2/sandboxes/{sandbox}/connect", connect},
          {"POST", "/sandboxes/{sandbox}/resume", connect},
          {"POST", "/sandboxes/{sandbox}/timeout", change_timeout},
          {"POST", "/sandboxes/{sandbox}/pause", pause},
          {"POST", "/sandboxes/{sandbox}/fork", fork},
          {"PUT", "/sandboxes/{sandbox}/network", update_network},
          {"POST", "/sandboxes/{sandbox}/snapshots", snapshot}};
}

}  // namespace cloche::server::e2b
