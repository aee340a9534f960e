#include "session/saved/record.h"

#include <boost/json/parse.hpp>
#include <boost/json/value_to.hpp>

#include "api/json/compound_fields.h"
#include "api/json/fields.h"
#include "api/json/results.h"
#include "base/hash.h"

namespace cloche {
namespace {

namespace json = boost::json;

constexpr int kRecordVersion = 1;
constexpr auto kRegistries = std::to_array({wire::Registry::PyPi, wire::Registry::Npm});

template <class T = std::string>
T member(const json::value& object, std::string_view name) {
  return json::value_to<T>(object.at(name));
}

std::string bytes_member(const json::value& object, std::string_view name) {
  return Field{std::string(name), object.at(name)}.bytes();
}

// The member of an enum, from 0 to `last`, that `spell` gives this name.
template <class Enum, class Spell>
Enum enum_named(const json::value& name, Enum last, Spell spell) {
  for (int number = 0; number <= static_cast<int>(last); ++number) {
    if (json::value(spell(static_cast<Enum>(number))) == name) return static_cast<Enum>(number);
  }
  refuse("it has the unknown name ", to_text(name));
}

template <class Enum>
Enum enum_named(const json::value& name, Enum last) {
  return enum_named(name, last, [](Enum each) { return json::string(name_of(each)); });
}

// The settings are the request that would open such a session, whose form the API keeps stable.
json::object settings_to_json(SessionSpec spec) {
  for (auto& [name, secret] : spec.sandbox.network.secrets) secret.value.clear();
  json::object fields = to_json(RunSpec{.sandbox = spec.sandbox, .exec = spec.exec});
  for (const char* name : {"code", "args", "files", "download"}) fields.erase(name);
  fields["idle_timeout"] = spec.idle_timeout;
  fields["max_lifetime"] = spec.max_lifetime;
  fields["metadata"] = object_of(spec.metadata);
  fields["on_failure"] = spec.rolls_back ? "rollback" : "keep";
  if (spec.pauses_when_idle) fields["on_idle"] = *spec.pauses_when_idle ? "pause" : "end";
  auto& tools = fields["tools"].emplace_array();
  for (const auto& [name, signature, description] : spec.tools)
    tools.emplace_back(
        json::object{{"name", name}, {"signature", signature}, {"description", description}});
  return fields;
}

SessionSpec settings_from(const json::object& fields) {
  AnyRequest request;
  read_request(fields, kSession, request);
  request.is_detached = true;
  SessionOptions& options = request;
  return {std::move(options), std::move(request.sandbox), std::move(request.exec)};
}

json::object record_to_json(const Record& record) {
  json::array history;
  for (const History::Entry& cell : record.history.entries()) {
    json::object entry = to_json(cell);
    entry["code"] = bytes_to_json(cell.code);
    history.emplace_back(std::move(entry));
  }
  json::array languages;
  for (const auto* interpreters : {&record.interpreters, &record.lost}) {
    for (const auto& [language, context] : *interpreters)
      languages.emplace_back(cat(name_of(language), context.empty() ? "" : ":", context));
  }
  json::object packages;
  json::object layers;
  for (const auto& [registry, texts] : record.packages)
    packages[name_of(registry)] = array_of(texts);
  for (const auto& [registry, id] : record.layers) layers[name_of(registry)] = id;
  return {{"cells", record.history.count()},
          {"history", std::move(history)},
          {"languages", std::move(languages)},
          {"packages", std::move(packages)},
          {"installed_layers", std::move(layers)}};
}

Record record_from(const json::value& object) {
  std::deque<History::Entry> cells;
  for (const json::value& cell : object.at("history").as_array()) {
    cells.push_back({member<uint32_t>(cell, "number"), parse_language(member(cell, "language")),
                     enum_named(cell.at("status"), Status::Cancelled),
                     enum_named(cell.at("state"), InterpreterState::RolledBack,
                                [](InterpreterState state) { return to_json(state); }),
                     member<int>(cell, "exit_code"),
                     from_seconds(member<double>(cell, "duration_ms") / 1000),
                     bytes_member(cell, "code"), member(cell, "outcome")});
  }
  Record record{.history = {std::move(cells), member<uint32_t>(object, "cells")}};
  for (const auto& name : member<std::vector<std::string>>(object, "languages")) {
    const auto parts = split(name, ':');
    record.interpreters.emplace(parse_language(parts[0]), parts.size() > 1 ? parts[1] : "");
  }
  const json::value& packages = object.at("packages");
  const json::value& layers = object.at("installed_layers");
  for (const wire::Registry registry : kRegistries) {
    const std::string_view name = name_of(registry);
    if (packages.as_object().contains(name))
      record.packages[registry] = member<std::vector<std::string>>(packages, name);
    if (layers.as_object().contains(name)) record.layers[registry] = member(layers, name);
  }
  return record;
}

json::object result_to_json(const Result& result) {
  json::object object{{"start", name_of(result.start)},
                      {"isolation", to_json(result.isolation)},
                      {"exposed_ports", ports_to_json(result.exposed_ports)}};
  add_warnings(object, result.warnings);
  return object;
}

Result result_from(const json::value& object) {
  Result result;
  result.start = enum_named(object.at("start"), Start::Pool);
  const json::value& isolation = object.at("isolation");
  result.isolation.backend = member(isolation, "backend");
  for (const auto& name : member<std::vector<std::string>>(isolation, "layers"))
    result.isolation.layers.push_back(parse_isolation_layer(name));
  for (const auto& name : member<std::vector<std::string>>(isolation, "missing"))
    result.isolation.missing.push_back({parse_isolation_layer(name)});
  result.exposed_ports = ports_from({"exposed_ports", object.at("exposed_ports")});
  const auto last_code = static_cast<WarningCode>(kWarningNames.size() - 1);
  for (const auto& message : member<std::vector<std::string>>(object, "warnings"))
    result.warn(enum_named(object.at("warning_codes").at(result.warnings.size()), last_code),
                message);
  return result;
}

}  // namespace

std::string to_text(const SavedRecord& saved) {
  const json::object folders{{"cwd", bytes_to_json(saved.spec.folders.cwd)},
                             {"home", bytes_to_json(saved.spec.folders.home)}};
  const net::GuestNetwork& guest = saved.spec.sandbox.network.guest;
  const json::object network{{"is_on", guest.is_on},
                             {"authority", guest.authority},
                             {"signing_key", saved.spec.signing_key}};
  const json::object memory{{"compatibility", saved.compatibility},
                            {"host_state", saved.host_state},
                            {"checkpoint", saved.checkpoint},
                            {"checkpoints", array_of(saved.checkpoints)}};
  const std::string line = to_text(json::object{{"version", kRecordVersion},
                                                {"id", saved.id},
                                                {"owner", saved.owner},
                                                {"save_id", saved.save_id},
                                                {"opened", saved.opened},
                                                {"saved", saved.saved},
                                                {"settings", settings_to_json(saved.spec)},
                                                {"pauses_when_idle", saved.pauses_when_idle},
                                                {"pause_at", saved.spec.pause_at.value_or(-1)},
                                                {"annotation", saved.spec.annotation},
                                                {"folders", folders},
                                                {"network", network},
                                                {"record", record_to_json(saved.record)},
                                                {"last_command", saved.last_command},
                                                {"sandbox", result_to_json(saved.base_result)},
                                                {"image", saved.image},
                                                {"layer", saved.layer},
                                                {"files", saved.files},
                                                {"memory", memory},
                                                {"parts", object_of(saved.parts)}});
  return cat(line, '\n', digest_of(line), '\n');
}

SavedRecord parse_saved_record(std::string_view text) {
  const auto lines = split(text, '\n');
  if (lines.size() < 2 || digest_of(lines[0]) != lines[1])
    refuse("its record does not match its checksum");
  const json::value object = json::parse(lines[0]);
  if (member<int>(object, "version") != kRecordVersion) refuse("a later release has saved it");
  const json::value& memory = object.at("memory");
  SavedRecord saved{.id = member(object, "id"),
                    .owner = member(object, "owner"),
                    .save_id = member(object, "save_id"),
                    .opened = member<double>(object, "opened"),
                    .saved = member<double>(object, "saved"),
                    .spec = settings_from(object.at("settings").as_object()),
                    .pauses_when_idle = member<bool>(object, "pauses_when_idle"),
                    .record = record_from(object.at("record")),
                    .last_command = member<uint64_t>(object, "last_command"),
                    .base_result = result_from(object.at("sandbox")),
                    .image = member(object, "image"),
                    .layer = member(object, "layer"),
                    .files = member(object, "files"),
                    .compatibility = member(memory, "compatibility"),
                    .host_state = member(memory, "host_state"),
                    .checkpoint = member(memory, "checkpoint"),
                    .checkpoints = member<std::vector<std::string>>(memory, "checkpoints"),
                    .parts = member<std::map<std::string, uint64_t>>(object, "parts")};
  const json::value& folders = object.at("folders");
  saved.spec.folders = {bytes_member(folders, "cwd"), bytes_member(folders, "home")};
  const json::value& network = object.at("network");
  saved.spec.sandbox.network.guest = {member<bool>(network, "is_on"), member(network, "authority")};
  saved.spec.signing_key = member(network, "signing_key");
  if (const auto age = member<double>(object, "pause_at"); age >= 0) saved.spec.pause_at = age;
  saved.spec.annotation = member(object, "annotation");
  return saved;
}

}  // namespace cloche
