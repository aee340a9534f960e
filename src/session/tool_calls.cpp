#include "session/tool_calls.h"

#include "api/json/values.h"
#include "base/scope_exit.h"

namespace cloche {
namespace {

constexpr size_t kMostCallsAtOnce = 32;

std::string refusal(std::string_view name, std::string_view message) {
  boost::json::object answer;
  answer["error"] = boost::json::object{{"name", name}, {"message", message}};
  return to_text(answer);
}

}  // namespace

Task<> ToolCalls::serve() {
  return tools_.empty() ? forever() : both(handlers_.run(), accept_all());
}

Task<> ToolCalls::accept_all() {
  while (true) {
    co_await handlers_.until_fewer_than(kMostCallsAtOnce);
    auto job = std::make_unique<wire::Job>(link_, wire::Accept());
    co_await job->expect<wire::Started>();
    handlers_.start(handle(std::move(job)));
  }
}

Task<> ToolCalls::handle(std::unique_ptr<wire::Job> job) {
  const std::string answer = co_await obtain_answer(*job);
  bytes_held_ += answer.size();
  const ScopeExit leave([&] { bytes_held_ -= answer.size(); });
  co_await job->write(answer);
}

Task<std::string> ToolCalls::obtain_answer(wire::Job& job) {
  const uint64_t id = ++last_id_;
  size_t held = 0;
  const ScopeExit leave([&] {
    bytes_held_ -= held;
    pending_.erase(id);
  });

  std::string text;
  for (int64_t lines = 0; lines < 2;) {
    const std::string bytes = co_await job.read(wire::Stdio::Out);
    held += bytes.size();
    bytes_held_ += bytes.size();
    if (bytes.empty()) co_return "";
    if (held > kLargestToolMessage || bytes_held_ > 4 * kLargestToolMessage) {
      co_return refusal("ValueError", "too much is being sent to tools; put the data in files");
    }
    lines += std::ranges::count(bytes, '\n');
    text += bytes;
  }
  const size_t name_end = text.find('\n');
  const std::string name = text.substr(0, name_end);
  if (std::ranges::count(tools_, name, &Tool::name) == 0) {
    co_return refusal("NameError", cat("this session has no tool named ", quote(name)));
  }
  if (!is_relaying_)
    co_return refusal("RuntimeError", "a tool can be called only while a cell runs");

  Pending& pending = pending_[id];
  text.erase(0, name_end + 1).pop_back();
  pending.call = {id, name, std::move(text)};
  changed_.notify();
  co_await changed_.until([&] { return pending.answer.has_value(); });
  co_return std::move(pending.answer).value_or("");
}

Task<> ToolCalls::relay(Streams& streams, std::function<void()> on_call) {
  is_relaying_ = true;
  const ScopeExit leave([&] {
    is_relaying_ = false;
    for (auto& [id, pending] : pending_) {
      if (!pending.answer)
        pending.answer = refusal("RuntimeError", "the cell ended before the tool answered");
    }
    changed_.notify();
  });
  const auto next = [this] {
    return std::ranges::find_if(pending_, [](const auto& entry) {
      return !entry.second.is_relayed && !entry.second.answer;
    });
  };
  while (true) {
    co_await changed_.until([&] { return next() != pending_.end(); });
    Pending& pending = next()->second;
    pending.is_relayed = true;
    const ToolCall call = std::move(pending.call);
    on_call();
    const bool is_taken = co_await streams.call_tool(call);
    if (is_taken) continue;
    answer(call.id,
           refusal("RuntimeError",
                   "nobody is there to answer; ask for the cell's reply as application/x-ndjson"));
  }
}

void ToolCalls::answer(uint64_t id, std::string json) {
  const auto found = pending_.find(id);
  if (found == pending_.end() || !found->second.is_relayed || found->second.answer) {
    fail(Fault::NotFound, "no call ", id, " is waiting for an answer; its cell may have ended");
  }
  found->second.answer = std::move(json);
  changed_.notify();
}

}  // namespace cloche
