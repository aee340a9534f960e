#include "server/e2b/paths.h"

#include <sys/stat.h>

#include "base/codec.h"
#include "sandbox/transfer.h"
#include "server/e2b/connect.h"

namespace cloche::server::e2b {
namespace {

namespace json = boost::json;
using In = const Field&;
using wire::PathAction;

std::string permissions_of(uint32_t mode) {
  std::string text = S_ISDIR(mode) ? "drwxrwxrwx" : "-rwxrwxrwx";
  if (S_ISLNK(mode)) text[0] = 'L';
  for (size_t bit = 0; bit < 9; ++bit) {
    if (((mode >> bit) & 1U) == 0) text[9 - bit] = '-';
  }
  return text;
}

// A link has the type of what it leads to.
json::object entry_of(const wire::FileStatus& status) {
  const uint32_t mode = status.real_mode != 0 ? status.real_mode : status.mode;
  json::object entry{
      {"name", to_utf8(fs::path(status.path).filename().native())},
      {"path", to_utf8(status.path)},
      {"type", S_ISDIR(mode) ? "FILE_TYPE_DIRECTORY" : "FILE_TYPE_FILE"},
      {"size", cat(status.size)},
      {"mode", mode & ACCESSPERMS},
      {"permissions", permissions_of(status.mode)},
      {"owner", to_utf8(status.owner)},
      {"group", to_utf8(status.group)},
      {"modifiedTime", utc_text(std::clamp<int64_t>(status.modified, 0, UINT32_MAX))},
      {"isSymlink", S_ISLNK(status.mode)}};
  if (S_ISLNK(status.mode))
    entry["symlinkTarget"] =
        to_utf8(status.real_path.empty() ? status.link_target : status.real_path);
  auto& metadata = entry["metadata"].emplace_object();
  for (const auto& [name, value] : status.attributes) {
    if (name.starts_with(kMetadataPrefix))
      metadata[to_utf8(name.substr(kMetadataPrefix.size()))] = to_utf8(value);
  }
  return entry;
}

Task<wire::ActOnPath> read_action(Request& request, PathAction action) {
  const RpcCall call(request);
  wire::ActOnPath message{.action = action, .user = call.user};
  FieldReaders readers = {{action == PathAction::Move ? "source" : "path",
                           [&](In in) { message.path = call.resolve(in); }}};
  if (action == PathAction::Move)
    readers.emplace_back("destination", [&](In in) { message.destination = call.resolve(in); });
  if (action == PathAction::StatEntries)
    readers.emplace_back(
        "depth", [&](In in) { message.depth = std::clamp<int64_t>(in.whole(), 1, PATH_MAX); });
  co_await request.read_fields(readers);
  if (message.path.empty() && (action == PathAction::RemoveTree || action == PathAction::Move))
    refuse("the request has no path; give one");
  if (message.path.empty()) message.path = folders_of(call.defaults, call.user).cwd;
  co_return message;
}

Task<> reply_with_entry(Request& request, std::string user, std::string path) {
  json::object reply;
  reply["entry"] = co_await entry_at(*request.session, std::move(user), std::move(path));
  co_await request.reply(200, std::move(reply));
}

Task<bool> succeeds_or_is_absent(Session& session, wire::ActOnPath message) {
  try {
    co_await act_on(session, std::move(message));
    co_return true;
  } catch (const Error& error) {
    if (error.fault() != Fault::FileError || error.system_error() != ENOENT) throw;
    co_return false;
  }
}

Task<> stat_path(Request& request) {
  const wire::ActOnPath message = co_await read_action(request, PathAction::Stat);
  co_await reply_with_entry(request, message.user, message.path);
}

Task<> make_folder(Request& request) {
  wire::ActOnPath message = co_await read_action(request, PathAction::Stat);
  const bool exists = co_await succeeds_or_is_absent(*request.session, message);
  if (exists) {
    const json::object entry = co_await entry_at(*request.session, message.user, message.path);
    const bool is_folder = entry.at("type") == "FILE_TYPE_DIRECTORY";
    throw Error(Fault::FileError,
                cat(quote(message.path), is_folder ? " exists already" : " is a file"), 0,
                is_folder ? EEXIST : ENOTDIR);
  }
  message.action = PathAction::MakeFolder;
  co_await act_on(*request.session, message);
  co_await reply_with_entry(request, message.user, message.path);
}

Task<> move_path(Request& request) {
  const wire::ActOnPath message = co_await read_action(request, PathAction::Move);
  if (message.destination.empty()) refuse("the request has no destination; give one");
  co_await act_on(*request.session, message);
  co_await reply_with_entry(request, message.user, message.destination);
}

Task<> remove_path(Request& request) {
  const wire::ActOnPath message = co_await read_action(request, PathAction::RemoveTree);
  co_await succeeds_or_is_absent(*request.session, message);
  co_await request.reply(200, json::object());
}

Task<> list_entries(Request& request) {
  const wire::ActOnPath message = co_await read_action(request, PathAction::StatEntries);
  const std::string bytes = co_await act_on(*request.session, message);
  std::string text;
  co_await off_thread_if_large(bytes.size(), [&] {
    json::object reply;
    auto& entries = reply["entries"].emplace_array();
    for (const auto& status : decode<std::vector<wire::FileStatus>>(bytes))
      entries.emplace_back(entry_of(status));
    text = to_text(reply);
  });
  co_await request.exchange.reply(200, http::kJson, std::move(text));
}

}  // namespace

Task<json::object> entry_at(Session& session, std::string user, std::string path) {
  wire::ActOnPath message{.path = std::move(path), .user = std::move(user)};
  const std::string bytes = co_await act_on(session, std::move(message));
  co_return entry_of(decode<wire::FileStatus>(bytes));
}

Routes path_routes() {
  return {{"POST", "/filesystem.Filesystem/Stat", stat_path},
          {"POST", "/filesystem.Filesystem/MakeDir", make_folder},
          {"POST", "/filesystem.Filesystem/Move", move_path},
          {"POST", "/filesystem.Filesystem/Remove", remove_path},
          {"POST", "/filesystem.Filesystem/ListDir", list_entries}};
}

}  // namespace cloche::server::e2b
