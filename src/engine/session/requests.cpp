#include "engine/session/requests.h"

#include "wire/pattern.h"

namespace cloche {
namespace {

constexpr size_t kMostTools = 256;
constexpr size_t kMostToolBytes = kMiB;
constexpr size_t kLargestHeldInput = kMiB;

// The readers of a run's request that have these names.
FieldReaders some_readers(Submission& to, std::initializer_list<std::string_view> names) {
  FieldReaders readers = readers_for(to.request, to.input);
  std::erase_if(readers,
                [&](const auto& reader) { return std::ranges::count(names, reader.first) == 0; });
  return readers;
}

std::vector<Tool> tools_from(const Field& field) {
  if (!field.value.is_array()) field.expected("a list of objects");
  std::vector<Tool> tools;
  size_t bytes = 0;
  for (const auto& item : field.value.get_array()) {
    const std::string label = cat(field.name, '[', tools.size(), ']');
    if (!item.is_object()) Field{label, item}.expected("an object with a name");
    Tool tool;
    read_fields(item.get_object(),
                {{"name", [&](const Field& in) { tool.name = in.text(); }},
                 {"signature", [&](const Field& in) { tool.signature = in.text(); }},
                 {"description", [&](const Field& in) { tool.description = in.text(); }}});
    if (!is_variable_name(tool.name)) {
      refuse(label, " is named ", quote(tool.name),
             "; use letters, digits and _, with no digit first");
    }
    if (std::ranges::count(tools, tool.name, &Tool::name) > 0) {
      refuse("two tools are named ", quote(tool.name), "; rename one");
    }
    const std::string text = tool.name + tool.signature + tool.description;
    if (!tool.signature.starts_with('(') || text.find('\0') != std::string::npos) {
      refuse(label, " is malformed; give a signature such as (query: str), and no NUL characters");
    }
    bytes += text.size();
    if (tools.size() == kMostTools || bytes > kMostToolBytes) {
      refuse("tools passes the limit of ", kMostTools, ", or ", kMostToolBytes,
             " bytes; give fewer");
    }
    tools.push_back(std::move(tool));
  }
  return tools;
}

// A session's variables and packages are in place already.
Request defaults_in(const SessionRequest& session) {
  Request request = session.request;
  request.id.clear();
  request.env_vars.clear();
  request.packages.clear();
  return request;
}

void check_step(const Request& step, const SessionRequest& session, const Ceilings& ceilings) {
  const Request::Limits& ours = step.limits;
  const Request::Limits& fixed = session.request.limits;
  if (ours.open_files != fixed.open_files || ours.file_mb != fixed.file_mb ||
      ours.connections != fixed.connections || ours.disk_read_mb_s != fixed.disk_read_mb_s ||
      ours.disk_write_mb_s != fixed.disk_write_mb_s || ours.stack_mb != fixed.stack_mb) {
    refuse(
        "limits can change only cpu_seconds, max_stdout and max_stderr here; set the others "
        "when the session is made");
  }
  validate(step, ceilings);
}

}  // namespace

SessionRequest session_request_from(const boost::json::object& object, const Ceilings& ceilings) {
  Submission machine{.request = default_request(ceilings)};
  const auto ceiling = static_cast<double>(ceilings.max_lifetime);
  SessionRequest session{.max_lifetime = ceiling};
  session.idle_timeout = std::min(session.idle_timeout, ceiling);
  auto readers = some_readers(
      machine, {"language", "timeout", "memory_mb", "cpus", "disk_mb", "max_processes", "limits",
                "env_vars", "packages", "requirements", "validate_packages", "allow_network",
                "allowed_domains", "expose_ports", "image", "backend", "require", "cold", "id"});
  const auto seconds = [ceiling](double& into) {
    return [ceiling, &into](const Field& in) {
      into = in.number();
      if (into < 1 || into > ceiling)
        in.expected(cat("from 1 to ", static_cast<int64_t>(ceiling), " seconds (max_lifetime)"));
    };
  };
  readers.emplace_back("idle_timeout", seconds(session.idle_timeout));
  readers.emplace_back("max_lifetime", seconds(session.max_lifetime));
  readers.emplace_back("tools", [&](const Field& in) { session.tools = tools_from(in); });
  readers.emplace_back("on_failure", [&](const Field& in) {
    session.rolls_back = in.text() == "rollback";
    if (!session.rolls_back && in.text() != "keep")
      refuse("on_failure is ", quote(in.text()), "; choose keep or rollback");
  });
  read_fields(object, readers);
  validate(machine.request, ceilings);
  session.request = std::move(machine.request);
  return session;
}

Submission cell_from(const boost::json::object& object, const SessionRequest& session,
                     const Ceilings& ceilings) {
  Submission cell{.request = defaults_in(session)};
  read_fields(object, some_readers(cell, {"code", "language", "timeout", "limits", "env_vars",
                                          "stdin", "id"}));
  if (const auto* code = object.if_contains("code"); code == nullptr || code->is_null()) {
    refuse(R"(the cell has no code; send an object such as {"code": "x = 1"})");
  }
  if (cell.input.size() > kLargestHeldInput) {
    refuse("stdin is ", cell.input.size(), " bytes, and a cell's limit is ", kLargestHeldInput,
           "; write a file, or use a command");
  }
  check_step(cell.request, session, ceilings);
  return cell;
}

Request installation_from(const boost::json::object& object, const SessionRequest& session,
                          const Ceilings& ceilings) {
  Submission wanted{.request = defaults_in(session)};
  read_fields(object,
              some_readers(wanted, {"packages", "requirements", "validate_packages", "language"}));
  if (wanted.request.packages.empty())
    refuse("there is nothing to install; give packages or requirements");
  validate(wanted.request, ceilings);
  return std::move(wanted.request);
}

CommandRequest command_from(const boost::json::object& object, const SessionRequest& session,
                            const Ceilings& ceilings) {
  CommandRequest command{{.request = defaults_in(session)}};
  Request& request = command.request;
  FieldReaders readers = {{"argv", [&](const Field& in) { request.args = in.texts(); }},
                          {"cwd", [&](const Field& in) { command.cwd = in.text(); }},
                          {"background", [&](const Field& in) { command.background = in.flag(); }}};
  std::ranges::move(some_readers(command, {"timeout", "limits", "env_vars", "stdin", "id"}),
                    std::back_inserter(readers));
  read_fields(object, readers);
  if (request.args.empty() || request.args[0].empty()) {
    refuse(R"(argv names no program; give a list such as ["ls", "-l"])");
  }
  check_guest_path("cwd", command.cwd);
  command.cwd = wire::in_guest(command.cwd);
  check_step(request, session, ceilings);

  const auto has = [&](const char* name) {
    return object.contains(name) && !object.at(name).is_null();
  };
  command.has_input = has("stdin");
  if (command.background && command.input.size() > kLargestHeldInput) {
    refuse("stdin is ", command.input.size(), " bytes, and the limit in the background is ",
           kLargestHeldInput, "; write to the command instead");
  }
  if (command.background && !has("timeout")) request.timeout = session.max_lifetime;
  request.code = to_text(object.at("argv"));  // For the audit log.
  return command;
}

}  // namespace cloche
