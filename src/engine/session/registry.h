// A server's sessions. Each is known only to the tenant who made it.
#pragma once

#include "engine/session/reclaim.h"
#include "engine/session/session.h"

namespace cloche {

class Sessions {
 public:
  Sessions(Dispatcher& dispatcher, Session::OnEnd on_end)
      : dispatcher_(dispatcher), on_end_(std::move(on_end)) {}

  // The work in the background. It ends only by cancellation, and the sessions end with it.
  Task<> maintain() { return both(lives_.run(), reclaim(dispatcher_, sessions_)); }

  Task<> end_all(std::string cause);

  // It throws as Dispatcher::run does.
  Task<std::shared_ptr<Session>> open(SessionRequest request, Tenant tenant, Progress progress);
  // All of them, or none. With no checkpoint, they are copies of the parent as it is.
  Task<std::vector<std::shared_ptr<Session>>> fork(Session& parent, size_t count,
                                                   SharedCheckpoint checkpoint);
  // Throws SessionEnded, or NotFound; the latter for another tenant's session too.
  [[nodiscard]] std::shared_ptr<Session> find(std::string_view id, const Tenant& tenant) const;
  // The oldest first.
  [[nodiscard]] std::vector<std::shared_ptr<Session>> of(const Tenant& tenant) const;
  [[nodiscard]] size_t size() const { return sessions_.size(); }

 private:
  struct Grave {
    std::string id, owner, cause;
  };

  // What becomes a session.
  struct Seed {
    SessionRequest request;
    Dispatcher::Loan loan;
    Result blank = Result();
  };

  // Returns the count of those that the tenant is opening, which the caller must lower again.
  int64_t& claim(const Tenant& tenant, int64_t count);
  Task<> copy(const Tenant& owner, const Checkpoint& checkpoint, Seed& seed);
  std::shared_ptr<Session> plant(const Tenant& owner, Seed seed, const Checkpoint* origin);
  Task<> keep(std::shared_ptr<Session> session);

  Dispatcher& dispatcher_;
  Session::OnEnd on_end_;
  SessionsById sessions_;
  std::map<std::string, int64_t> opening_;  // By tenant.
  std::deque<Grave> graves_;
  TaskGroup lives_{dispatcher_.progress()};
};

}  // namespace cloche
