#include "api/json/requests.h"

#include "api/json/fields.h"
#include "api/secrets.h"
#include "api/validation.h"
#include "wire/pattern.h"

namespace cloche {
namespace {

bool has_field(const boost::json::object& object, std::string_view name) {
  return object.contains(name) && !object.at(name).is_null();
}

// The session gives the defaults. Its variables and packages are in its sandbox already.
AnyRequest read_in_session(const boost::json::object& object, RequestKind kind,
                           const SessionSpec& session) {
  AnyRequest request;
  request.sandbox = session.sandbox;
  request.sandbox.packages.clear();
  request.sandbox.user = request.sandbox.cwd = "";
  request.exec = {.timeout = session.exec.timeout,
                  .limits = session.exec.limits,
                  .max_display_bytes = session.exec.max_display_bytes};
  read_request(object, kind, request);
  if (request.sandbox.limits != session.sandbox.limits) {
    refuse(
        "limits can change only cpu_seconds, max_stdout and max_stderr here; set the others "
        "when the session is made");
  }
  return request;
}

}  // namespace

RunSpec run_from(const boost::json::object& object, RunSpec defaults, const Ceilings& ceilings) {
  AnyRequest request{std::move(defaults)};
  read_request(object, kRun, request);
  if (!has_field(object, "code")) refuse("the request has no code; send ", kExampleRequest);
  RunSpec& run = request;
  validate(run, ceilings);
  resolve_secrets(run.sandbox.network.secrets, ceilings);
  return std::move(run);
}

JudgeSpec judge_from(const boost::json::object& object, RunSpec defaults,
                     const Ceilings& ceilings) {
  AnyRequest request{std::move(defaults)};
  read_request(object, kJudge, request);
  if (!has_field(object, "code")) refuse("the request has no code; give the submission's");
  JudgeOptions& options = request;
  RunSpec& run = request;
  JudgeSpec judge{std::move(options), std::move(run)};
  validate(judge, ceilings);
  resolve_secrets(judge.run.sandbox.network.secrets, ceilings);
  return judge;
}

SessionSpec session_from(const boost::json::object& object, const Ceilings& ceilings) {
  AnyRequest request{default_run(ceilings)};
  request.max_lifetime = static_cast<double>(ceilings.max_lifetime);
  request.idle_timeout = std::min(request.idle_timeout, request.max_lifetime);
  read_request(object, kSession, request);
  SessionOptions& options = request;
  SessionSpec session{std::move(options), std::move(request.sandbox), std::move(request.exec)};
  validate(session, ceilings);
  resolve_secrets(session.sandbox.network.secrets, ceilings);
  return session;
}

CellSpec cell_from(const boost::json::object& object, const SessionSpec& session,
                   const Ceilings& ceilings) {
  AnyRequest request = read_in_session(object, kCell, session);
  if (!has_field(object, "code"))
    refuse(R"(the cell has no code; send an object such as {"code": "x = 1"})");
  const CellOptions& options = request;
  CellSpec cell{request.sandbox.language, std::move(request.exec), options};
  validate(cell, ceilings);
  return cell;
}

CommandSpec command_from(const boost::json::object& object, const SessionSpec& session,
                         const Ceilings& ceilings) {
  AnyRequest request = read_in_session(object, kCommand, session);
  const CommandOptions& options = request;
  CommandSpec command{options, std::move(request.exec), request.sandbox.user, request.sandbox.cwd};
  validate(command, ceilings);
  check_login(request.sandbox);
  command.cwd = wire::in_guest(command.cwd, session.folders);
  if (command.background && !has_field(object, "timeout"))
    command.exec.timeout = static_cast<double>(kHighestCeilings.max_lifetime);
  return command;
}

net::Outgoing network_from(const boost::json::object& object, const SessionSpec& session,
                           const Ceilings& ceilings) {
  AnyRequest request;
  read_request(object, kSetNetwork, request);
  net::Access& network = request.sandbox.network;
  check_network_change(session, network, ceilings);
  resolve_secrets(network.secrets, ceilings);
  net::Outgoing& outgoing = network;
  return std::move(outgoing);
}

SandboxSpec installation_from(const boost::json::object& object, const SessionSpec& session,
                              const Ceilings& ceilings) {
  SandboxSpec sandbox = read_in_session(object, kInstall, session).sandbox;
  if (sandbox.packages.empty())
    refuse("there is nothing to install; give packages or requirements");
  validate(sandbox, ceilings);
  return sandbox;
}

}  // namespace cloche
