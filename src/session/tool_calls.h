// Carries the code's calls of host tools to whoever is running the cell, and the answers back.
// Only a call's name is looked at here; its arguments and its answer pass as text.
#pragma once

#include "api/specs.h"
#include "api/streams.h"
#include "io/task_group.h"
#include "wire/link.h"

namespace cloche {

inline constexpr size_t kLargestToolMessage = (16 * kMiB) + kKiB;

class ToolCalls {
 public:
  ToolCalls(wire::Link& link, const std::vector<Tool>& tools) : link_(link), tools_(tools) {}

  // These two end only by cancellation.

  // Accepts calls from the guest. Run this for the session's whole life.
  Task<> serve();
  // Passes calls to `streams` while a cell runs. Calls at other times fail, as do unanswered calls.
  Task<> relay(Streams& streams, std::function<void()> on_call);

  // Throws NotFound if no such call is waiting.
  void answer(uint64_t id, std::string json);

 private:
  struct Pending {
    ToolCall call;
    bool is_relayed = false;
    std::optional<std::string> answer;
  };

  Task<> accept_all();
  Task<> handle(std::unique_ptr<wire::Job> job);
  Task<std::string> obtain_answer(wire::Job& job);

  wire::Link& link_;
  const std::vector<Tool>& tools_;
  std::map<uint64_t, Pending> pending_;
  uint64_t last_id_ = 0;
  size_t bytes_held_ = 0;
  bool is_relaying_ = false;
  Condition changed_;
  TaskGroup handlers_;
};

}  // namespace cloche
