#include "server/core/event_stream.h"

#include "api/json/results.h"

namespace cloche::server {
namespace {

using wire::Stdio;

constexpr Duration kHeartbeat = 10s;  // Proxies and clients give up on a longer silence.

}  // namespace

void EventStream::push(std::string_view name, boost::json::object fields) {
  append(name, to_text(std::move(fields)));
}

void EventStream::append(std::string_view name, std::string_view fields_as_json) {
  has_begun_ = true;
  if (is_broken_) return;
  // The event's name comes first, for human readers.
  pending_ += cat(R"({"event":")", name, fields_as_json == "{}" ? "\"" : "\",");
  pending_.append(fields_as_json.substr(1)).push_back('\n');
  changed_.notify();
}

void EventStream::push_output(Stdio stdio, std::string_view bytes) {
  release(stdio, size_of_whole_characters(held_back_.at(static_cast<size_t>(stdio)) += bytes));
}

void EventStream::release(Stdio stdio, size_t size) {
  std::string& held = held_back_.at(static_cast<size_t>(stdio));
  const auto bytes = std::string_view(held).substr(0, size);
  if (bytes.empty()) return;
  push(stdio == Stdio::Out ? "stdout" : "stderr", {{"data", bytes_to_json(bytes)}});
  held.erase(0, size);
}

Task<> EventStream::until_room() {
  return changed_.until([this] { return pending_.size() < kChunk; });
}

void EventStream::close(std::string_view name, std::string_view fields_as_json) {
  for (const Stdio stdio : {Stdio::Out, Stdio::Err}) release(stdio, std::string::npos);
  append(name, fields_as_json);
  is_closed_ = true;
}

Task<> EventStream::write_loop() {
  try {
    while (!is_closed_ || !pending_.empty()) {
      co_await within(kHeartbeat, changed_.until([this] { return !pending_.empty(); }));
      // A client that only holds a session need never read.
      if (pending_.empty() && !exchange_.connection().has_room()) continue;
      if (pending_.empty()) push("heartbeat");
      changed_.notify();
      co_await exchange_.stream(std::exchange(pending_, {}), is_closed_);
    }
  } catch (const Error&) {
    is_broken_ = true;
    pending_.clear();
    changed_.notify();
    exchange_.close_afterwards();
    stop_.set();
  }
}

void DownloadRelay::begin(const wire::Entry& entry) {
  events_.push("download", {{"item", entry.item},
                            {"name", bytes_to_json(entry.name)},
                            {"folder", entry.kind == wire::EntryKind::Directory},
                            {"size", entry.size},
                            {"executable", entry.executable},
                            {"modified", entry.modified}});
}

void DownloadRelay::content(std::string_view bytes) {
  events_.push("download_data", {{"data", bytes_to_json(bytes)}});
}

Schema progress_schema() {
  using S = Schema;
  const auto event = [](std::initializer_list<std::string_view> names, S::Properties properties) {
    properties.emplace(properties.begin(), "event", S::among(names));
    return S::object(properties);
  };
  const Schema warning = S::string().described("If the message is a warning, its bare text.");
  const Schema arguments = S::string().described(
      R"(JSON that the code wrote, and may be malformed: {"args": [], "kwargs": {}}.)");
  const Schema line = S::one_of({
      event({"stdout", "stderr", "download_data"}, {{"data", S::bytes()}}),
      event({"download"}, {{"item", S::integer()},
                           {"name", S::bytes()},
                           {"folder", S::boolean()},
                           {"size", S::integer()},
                           {"executable", S::boolean()},
                           {"modified", S::integer()}}),
      event({"progress"}, {{"message", S::string()}, {"warning", warning.optional()}}),
      event({"ports"}, {{"exposed_ports", exposed_ports_schema()}}),
      event({"heartbeat", "download_end"}, {}),
      event({"tool_call"},
            {{"call", S::integer()}, {"name", S::string()}, {"arguments", arguments}}),
  });
  return line.described("A line that comes before the last.").named("Progress");
}

}  // namespace cloche::server
