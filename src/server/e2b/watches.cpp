// The calls of E2B's daemon that watch a folder, as a stream or by polling.
#include <csignal>

#include "base/scope_exit.h"
#include "server/e2b/connect.h"
#include "server/e2b/paths.h"

namespace cloche::server::e2b {
namespace {

namespace json = boost::json;
using In = const Field&;

constexpr Duration kTimeToSync = 1min;
constexpr size_t kLargestEvents = 16 * kMiB;
constexpr std::string_view kWithEntries = "with entries";  // As the id of a watch's command.
constexpr std::string_view kSyncedLine = R"({"kind":"synced")";

[[noreturn]] void fail_as_overflow() {
  throw Error(Fault::FileError, "changes came too quickly, and some were lost; watch again", 0,
              EOVERFLOW);
}

// An upload appears all at once. E2B's daemon creates a file, gives it its owner, and writes it.
std::vector<const char*> types_of(const json::object& change) {
  const auto is = [&](const char* name, const char* value) {
    return change.contains(name) && change.at(name) == value;
  };
  if (is("kind", "overflow")) fail_as_overflow();
  if (is("cause", "upload") || is("cause", "found")) return {"CREATE", "CHMOD", "WRITE"};
  if (is("kind", "created")) return {"CREATE"};
  if (is("kind", "modified")) return {is("cause", "attributes") ? "CHMOD" : "WRITE"};
  if (is("kind", "removed")) return {is("cause", "move") ? "RENAME" : "REMOVE"};
  return {};
}

// Waits for whole lines of the watch's that include `wanted`. They are "" once it has ended.
Task<std::string> read_lines(BackgroundCommand& watch, std::string_view wanted) {
  std::string lines;
  while (!lines.ends_with('\n') || lines.find(wanted) == std::string::npos) {
    const auto output = co_await watch.read(1h);
    lines += output.out.bytes();
    if (output.out.is_cut() || lines.size() > 4 * kMiB) co_return R"({"kind":"overflow"})";
    if (output.has_ended) break;
  }
  co_return lines;
}

Task<json::array> events_in(Session& session, const CommandSpec& watch, std::string lines) {
  json::array events;
  size_t size = 0;  // The guest decides how large an entry is.
  for (const std::string_view line : split(lines, '\n')) {
    const json::object change = line.empty() ? json::object() : parse_object(to_utf8(line));
    const auto types = types_of(change);
    if (types.empty() || !change.contains("path")) continue;
    const std::string name = Field{"path", change.at("path")}.text();
    json::object event{{"name", name}};
    try {
      if (watch.exec.id == kWithEntries) {
        json::object entry = co_await entry_at(session, watch.user, cat(watch.cwd, '/', name));
        event["entry"] = std::move(entry);
      }
    } catch (const Error& error) {  // It may have gone.
      if (error.fault() != Fault::FileError) throw;
    }
    size += types.size() * to_text(event).size();
    if (size > kLargestEvents) fail_as_overflow();
    for (const char* type : types) {
      event["type"] = cat("EVENT_TYPE_", type);
      events.emplace_back(event);
    }
  }
  co_return events;
}

Task<uint64_t> begin_watch(Request& request, RpcCall& call) {
  CommandSpec watch;
  watch.watch = wire::Watch::Folder;
  watch.user = call.user;
  watch.cwd = folders_of(call.defaults, call.user).cwd;
  watch.origin = request.origin();
  const FieldReaders readers = {
      {"path", [&](In in) { watch.cwd = call.resolve(in); }},
      {"recursive", [&](In in) { watch.watch = in.flag() ? wire::Watch::Tree : watch.watch; }},
      {"includeEntry", [&](In in) { watch.exec.id = in.flag() ? kWithEntries : ""; }},
      {"allowNetworkMounts", [](In in) { std::ignore = in.flag(); }}};  // A sandbox has none.
  co_await call.read_fields(readers);
  co_return co_await request.session->commands().watch(std::move(watch));
}

Task<> send_changes(Request& request, RpcCall& call) {
  Session& session = *request.session;
  const uint64_t number = co_await begin_watch(request, call);
  const auto watch = session.commands().find(number);
  const ScopeExit leave([&] {
    if (watch->result() == nullptr) watch->kill(SIGKILL);
  });
  json::object message;
  message["start"].emplace_object();
  co_await call.send(message);
  message.clear();
  while (true) {
    const std::string lines = co_await read_lines(*watch, "");
    if (lines.empty()) co_return;
    const json::array events = co_await events_in(session, watch->command(), lines);
    for (const json::value& event : events) {
      message["filesystem"] = event;
      co_await call.send(message);
    }
  }
}

Task<> stream_changes(Request& request) {
  RpcCall call(request);
  request.stop_blocking_drain();
  json::object ping;
  ping["keepalive"].emplace_object();
  co_await call.stream(request.session->sandbox().hold(send_changes(request, call)),
                       std::move(ping));
}

Task<> create_watcher(Request& request) {
  RpcCall call(request);
  const uint64_t number = co_await begin_watch(request, call);
  json::object reply{{"watcherId", cat(number)}};
  co_await request.reply(200, std::move(reply));
}

Task<std::shared_ptr<BackgroundCommand>> named_watcher(Request& request) {
  std::string id;
  const FieldReaders readers = {{"watcherId", [&](In in) { id = in.text(); }}};
  co_await request.read_fields(readers);
  auto watch = request.session->commands().find(parse_number<uint64_t>(id).value_or(0));
  if (watch->command().watch == wire::Watch::None)
    fail(Fault::NotFound, "the sandbox has no watcher ", quote(id));
  co_return watch;
}

Task<> sync_and_read(BackgroundCommand& watch, std::string& lines) {
  if (watch.result() == nullptr) co_await watch.write("?", false);
  const bool in_time = co_await within(kTimeToSync, assign(lines, read_lines(watch, kSyncedLine)));
  if (!in_time)
    throw Error(Fault::FileError, "the watcher does not answer; watch again", 0, ETIMEDOUT);
}

Task<> poll_watcher(Request& request) {
  const auto watch = co_await named_watcher(request);
  std::string lines;
  co_await request.session->sandbox().use(sync_and_read(*watch, lines));
  json::object reply;
  reply["events"] = co_await events_in(*request.session, watch->command(), lines);
  co_await request.reply(200, std::move(reply));
}

Task<> remove_watcher(Request& request) {
  const auto watch = co_await named_watcher(request);
  watch->kill(SIGKILL);
  co_await request.reply(200, json::object());
}

}  // namespace

Routes watch_routes() {
  return {{"POST", "/filesystem.Filesystem/WatchDir", stream_changes},
          {"POST", "/filesystem.Filesystem/CreateWatcher", create_watcher},
          {"POST", "/filesystem.Filesystem/GetWatcherEvents", poll_watcher},
          {"POST", "/filesystem.Filesystem/RemoveWatcher", remove_watcher}};
}

}  // namespace cloche::server::e2b
