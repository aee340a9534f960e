// A server's sessions. Each is known only to the tenant who made it.
#pragma once

#include "engine/session/session.h"

namespace cloche {

class Sessions {
 public:
  explicit Sessions(Dispatcher& dispatcher) : dispatcher_(dispatcher) {}

  // The work in the background. It ends only by cancellation, and the sessions end with it.
  Task<> maintain() { return lives_.run(); }

  Task<> end_all(std::string cause);

  // It throws as Dispatcher::run does.
  Task<std::shared_ptr<Session>> open(SessionRequest request, Tenant tenant, Progress progress);
  // Throws SessionEnded, or NotFound; the latter for another tenant's session too.
  [[nodiscard]] std::shared_ptr<Session> find(std::string_view id, const Tenant& tenant) const;
  // The oldest first.
  [[nodiscard]] std::vector<std::shared_ptr<Session>> of(const Tenant& tenant) const;
  [[nodiscard]] size_t size() const { return sessions_.size(); }

 private:
  struct Grave {
    std::string id, owner, cause;
  };

  Task<> keep(std::shared_ptr<Session> session);

  Dispatcher& dispatcher_;
  std::map<std::string, std::shared_ptr<Session>, std::less<>> sessions_;
  std::map<std::string, int64_t> opening_;  // By tenant.
  std::deque<Grave> graves_;
  TaskGroup lives_;
};

}  // namespace cloche
