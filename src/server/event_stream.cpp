#include "server/event_stream.h"

#include "engine/json.h"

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
  // The name comes first, for whoever reads with their eyes.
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

Task<> EventStream::pump() {
  try {
    while (!is_closed_ || !pending_.empty()) {
      co_await within(kHeartbeat, changed_.until([this] { return !pending_.empty(); }));
      // A client that only holds a session need never read.
      if (pending_.empty() && !exchange_.socket().has_room()) continue;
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

}  // namespace cloche::server
