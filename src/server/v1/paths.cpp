// The routes that inspect, move, remove, make and watch a session's paths.
#include <sys/stat.h>

#include "base/codec.h"
#include "sandbox/transfer.h"
#include "server/core/session_files.h"
#include "server/v1/session_call.h"

namespace cloche::server {
namespace {

namespace json = boost::json;
using S = Schema;
using wire::PathAction;

json::object describe_status(const wire::FileStatus& status) {
  const char* kind = S_ISDIR(status.mode) ? "folder" : "file";
  const bool is_link = S_ISLNK(status.mode);
  return {{"kind", is_link ? "link" : kind},
          {"size", S_ISREG(status.mode) ? status.size : 0},
          {"modified", status.modified},
          {"mode", status.mode & ALLPERMS},
          {"uid", status.uid},
          {"gid", status.gid},
          {"owner", to_utf8(status.owner)},
          {"group", to_utf8(status.group)},
          {"link_target", is_link ? bytes_to_json(status.link_target) : json::value()}};
}

Task<json::object> outcome_of(Session& session, wire::ActOnPath message) {
  const PathAction action = message.action;
  std::string bytes;
  try {
    bytes = co_await act_on(session, std::move(message));
  } catch (const Error& error) {
    if (action != PathAction::Remove || error.system_error() != ENOTEMPTY) throw;
    throw Error(Fault::FileError, cat(error.what(), "; to remove its content too, set recursive"),
                0, ENOTEMPTY);
  }
  if (action != PathAction::Stat) co_return json::object();
  co_return describe_status(decode<wire::FileStatus>(bytes));
}

template <PathAction kAction>
Task<> act(Service& service, Exchange& exchange, const Caller& caller) {
  FileCall call(service, exchange, caller);
  wire::ActOnPath message{.action = kAction, .user = call.user};
  FieldReaders readers = {{"path", [&](const Field& in) { message.path = in.bytes(); }}};
  if (kAction == PathAction::Move)
    readers.emplace_back("destination", [&](const Field& in) { message.destination = in.bytes(); });
  if (kAction == PathAction::Remove) {
    readers.emplace_back("recursive", [&](const Field& in) {
      if (in.flag()) message.action = PathAction::RemoveTree;
    });
  }
  co_await call.read_fields(readers);
  message.path = call.resolve("path", message.path);
  if (kAction == PathAction::Move)
    message.destination = call.resolve("destination", message.destination);
  co_await call.respond_unless_stopped(outcome_of(*call.session, std::move(message)));
}

Task<json::object> start_watch(Session& session, CommandSpec command) {
  const uint64_t number = co_await session.commands().watch(std::move(command));
  co_return json::object{{"command", number}};
}

Task<> watch(Service& service, Exchange& exchange, const Caller& caller) {
  FileCall call(service, exchange, caller);
  std::string path = ".";
  bool recursive = false;
  const FieldReaders readers = {{"path", [&](const Field& in) { path = in.bytes(); }},
                                {"recursive", [&](const Field& in) { recursive = in.flag(); }}};
  co_await call.read_fields(readers);
  CommandSpec command;
  command.watch = recursive ? wire::Watch::Tree : wire::Watch::Folder;
  command.cwd = call.resolve("path", path);
  command.user = call.user;
  command.origin = call.origin();
  co_await call.respond_unless_stopped(start_watch(*call.session, std::move(command)));
}

}  // namespace

// clang-format off
Routes path_routes() {
  const Schema path = S::bytes().described("In the guest.");
  const Schema status = reply_schema({{"kind", S::among({"file", "folder", "link"})},
                                      {"size", S::integer()}, {"modified", S::integer()},
                                      {"mode", S::integer().described("The permission bits.")},
                                      {"uid", S::integer()}, {"gid", S::integer()},
                                      {"owner", S::string()}, {"group", S::string()},
                                      {"link_target", S::bytes().or_null()}});
  const Schema recursive = S::boolean().by_default(false).optional();
  return with_file_parameters({
      {.method = "POST", .path = "/v1/sessions/{id}/watch", .handle = watch, .id = "watch",
       .summary = "Start a background command that writes a line of JSON for each change in a folder.",
       .request = {{S::object({{"path", path.optional()}, {"recursive", recursive}}).optional()}},
       .reply = {reply_schema({{"command", S::integer()}}).named("Watch")}},
      {.method = "POST", .path = "/v1/sessions/{id}/stat", .handle = act<PathAction::Stat>,
       .auth = Auth::Known, .id = "stat", .summary = "Describe a file, a folder or a link.",
       .request = {{S::object({{"path", path}})}}, .reply = {status.named("FileStatus")}},
      {.method = "POST", .path = "/v1/sessions/{id}/move", .handle = act<PathAction::Move>,
       .id = "move", .summary = "Give a file, a folder or a link another path.",
       .request = {{S::object({{"path", path}, {"destination", path}})}}, .reply = {done_schema()}},
      {.method = "POST", .path = "/v1/sessions/{id}/remove", .handle = act<PathAction::Remove>,
       .auth = Auth::Known, .id = "remove", .summary = "Remove a file, a folder or a link.",
       .request = {{S::object({{"path", path}, {"recursive", recursive}})}},
       .reply = {done_schema()}},
      {.method = "POST", .path = "/v1/sessions/{id}/make_folder",
       .handle = act<PathAction::MakeFolder>, .id = "makeFolder",
       .summary = "Make a folder, and those on the way.",
       .request = {{S::object({{"path", path}})}}, .reply = {done_schema()}},
  });
}
// clang-format on

}  // namespace cloche::server
