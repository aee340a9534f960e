#include "server/e2b/sandbox.h"

#include <boost/json/value_to.hpp>

#include "api/json/requests.h"
#include "base/hash.h"

namespace cloche::server::e2b {
namespace {

namespace json = boost::json;

constexpr int kAnnotationVersion = 1;
constexpr Duration kLongestReadyWait = 10min;

}  // namespace

Annotation Annotation::of(const SessionSpec& spec) {
  const json::object object = parse_object(spec.annotation);
  if (object.at("version") != kAnnotationVersion) refuse("a later release has saved the sandbox");
  const auto text = [](const json::value& value) { return json::value_to<std::string>(value); };
  Annotation note{.template_id = text(object.at("template")),
                  .started = object.at("started").to_number<double>(),
                  .timeout = object.at("timeout").as_int64(),
                  .auto_pause = object.at("auto_pause").as_bool(),
                  .auto_resume = object.at("auto_resume").as_bool(),
                  .is_public = object.at("is_public").as_bool(),
                  .auto_pause_memory = object.at("auto_pause_memory").as_bool(),
                  .has_memory = object.at("has_memory").as_bool(),
                  .defaults = defaults_from(object.at("defaults"))};
  for (const json::value& each : object.at("contexts").as_array())
    note.contexts.push_back({text(each.at("id")), text(each.at("language")), text(each.at("cwd"))});
  return note;
}

std::string Annotation::to_text() const {
  json::array all;
  for (const auto& [id, language, cwd] : contexts)
    all.emplace_back(json::object{{"id", id}, {"language", language}, {"cwd", cwd}});
  return cloche::to_text(json::object{{"version", kAnnotationVersion},
                                      {"template", template_id},
                                      {"started", started},
                                      {"timeout", timeout},
                                      {"auto_pause", auto_pause},
                                      {"auto_resume", auto_resume},
                                      {"is_public", is_public},
                                      {"auto_pause_memory", auto_pause_memory},
                                      {"has_memory", has_memory},
                                      {"defaults", to_json(defaults)},
                                      {"contexts", std::move(all)}});
}

std::string token_for(const SessionSpec& spec, std::string_view purpose) {
  return signature_of(purpose, spec.signing_key);
}

Task<> set_timeout(Session& session, int64_t seconds, const Ceilings& ceilings) {
  return session.set_lifetime(static_cast<double>(seconds),
                              Annotation::of(session.spec()).auto_pause, ceilings.max_lifetime);
}

Task<> resume(Session& session, int64_t timeout, const Ceilings& ceilings) {
  const Mutex::Lock lock(session.resuming());
  co_await lock.acquire();
  if (!is_paused(session.info())) co_return;
  Annotation note = Annotation::of(session.spec());
  const bool reboots = !std::exchange(note.has_memory, note.auto_pause_memory);
  auto waking = reboots ? session.reboot() : session.sandbox().hold(session.sandbox().wake());
  co_await std::move(waking);
  co_await session.annotate(note.to_text());
  co_await set_timeout(session, timeout, ceilings);
  if (reboots) co_await start_services(session, note.defaults, ceilings);
}

// As on E2B, the code interpreter runs as root.
json::object request_for(const Template& source, const Ceilings& ceilings) {
  const int64_t disk_mb = source.free_disk_mb.value_or(ceilings.e2b_disk_mb) + source.changes_mb;
  json::object fields{{"root", ceilings.allow_root},
                      {"memory_mb", source.memory_mb.value_or(
                                        std::min(ceilings.e2b_memory_mb, ceilings.max_memory_mb))},
                      {"disk_mb", std::min(disk_mb, ceilings.max_disk_mb)},
                      {"env_vars", object_of(source.env)},
                      {"idle_timeout", ceilings.max_lifetime}};
  // To name the default image's own user and folder would cost it the pool's waiting interpreter.
  if (source.image != "default") {
    fields["cwd"] = source.defaults.cwd.empty() ? std::string(wire::kHome) : source.defaults.cwd;
    if (ceilings.allow_root) fields["user"] = "root";
  }
  if (source.cpus) fields["cpus"] = *source.cpus;
  return fields;
}

wire::Folders folders_of(const Defaults& defaults, const std::string& user) {
  const std::string home = user == "root" || user == "0" ? "/root" : std::string(wire::kHome);
  return {defaults.cwd.empty() ? home : defaults.cwd, home};
}

CommandSpec command_for(const Session& session, const Defaults& defaults, json::object fields,
                        const Ceilings& ceilings) {
  const std::string user(fields.emplace("user", defaults.user).first->value().as_string());
  const std::string cwd(fields.emplace("cwd", "").first->value().as_string());
  fields["cwd"] = wire::in_guest(cwd, folders_of(defaults, user));
  fields["background"] = true;
  return command_from(fields, session.spec(), ceilings);
}

CommandSpec script_for(const Session& session, const Defaults& defaults, const std::string& script,
                       const Ceilings& ceilings) {
  constexpr const char* kBashOrSh =
      R"(command -v bash > /dev/null && exec bash -c "$0"; exec sh -c "$0")";
  json::object fields{{"argv", json::array{"sh", "-c", kBashOrSh, script}}, {"stdin", ""}};
  return command_for(session, defaults, std::move(fields), ceilings);
}

// A Dockerfile's CMD comes with a ready command that only sleeps, even if the CMD ends at once.
Task<> start_services(Session& session, Defaults defaults, const Ceilings& ceilings) {
  ProcessTable& commands = session.commands();
  std::shared_ptr<BackgroundCommand> service;
  if (!defaults.start_command.empty()) {
    const uint64_t number =
        co_await commands.start(script_for(session, defaults, defaults.start_command, ceilings));
    service = commands.find(number);
  }
  const auto poll = [&]() -> Task<> {
    for (bool is_ready = defaults.ready_command.empty(); !is_ready;) {
      const uint64_t number =
          co_await commands.start(script_for(session, defaults, defaults.ready_command, ceilings));
      const auto check = commands.find(number);
      co_await check->until_ended();
      is_ready = check->result()->ok();
      if (!is_ready) co_await sleep_for(200ms);
    }
  };
  const auto watch_service = [&]() -> Task<> {
    if (service) co_await service->until_ended();
    if (const Result* result = service ? service->result() : nullptr;
        result != nullptr && !result->ok()) {
      refuse("the template's start command failed with exit code ", result->exit_code, ": ",
             printable(result->err.tail(kKiB), kKiB));
    }
    if (!service || !defaults.ready_command.starts_with("sleep ")) co_await forever();
  };
  const bool in_time =
      co_await within(kLongestReadyWait, session.sandbox().hold(either(poll(), watch_service())));
  if (!in_time)
    refuse("the template's ready command did not succeed in ", kLongestReadyWait / 1min,
           " minutes");
}

std::string time_text(double unix_time) {
  const int64_t milliseconds = std::llround(unix_time * 1000);
  std::string text = utc_text(milliseconds / 1000);
  return text.insert(text.size() - 1, '.' + cat(1000 + (milliseconds % 1000)).substr(1));
}

double parse_time(const std::string& text) {
  tm parts{};
  const char* end = strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &parts);
  const std::string rest = end != nullptr ? end : "";
  const size_t zone = std::min(rest.find_first_of("Z+-"), rest.size());
  const auto fraction = parse_number<double>('0' + rest.substr(0, zone));
  tm offset{};
  if (!fraction || strptime(&rest[zone], "%z", &offset) == nullptr)
    refuse(quote(text), " is not a time; write it like 2026-01-31T23:59:59Z");
  return static_cast<double>(timegm(&parts) - offset.tm_gmtoff) + *fraction;
}

}  // namespace cloche::server::e2b
