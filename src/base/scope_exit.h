#pragma once

#include <utility>

namespace cloche {

// Calls a function at the end of its scope, however that ends. The function must not throw.
template <class Action>
class ScopeExit {
 public:
  explicit ScopeExit(Action action) : action_(std::move(action)) {}
  ScopeExit(const ScopeExit&) = delete;
  ~ScopeExit() { action_(); }  // NOLINT(bugprone-exception-escape)

 private:
  Action action_;
};

}  // namespace cloche
