// A server's sessions, and those that are saved. Each is known only to the tenant who made it.
#pragma once

#include <memory_resource>

#include "session/reclaim.h"
#include "session/session.h"

namespace cloche {

inline constexpr int64_t kMostForks = 100;  // In one call.

class SessionRegistry {
 public:
  // The sessions of one tenant or of all, the oldest first. It is valid until the next wait.
  struct Overview {
    std::vector<SessionInfo> sessions;
    std::map<std::string, std::string> damaged;  // What is wrong with each, by id.
  };

  SessionRegistry(Dispatcher& dispatcher, const fs::path& data_folder, SessionListener listener);

  // Runs the background tasks. It ends only by cancellation, and the sessions end with it.
  Task<> maintain() {
    return both(both(running_.run(), reclaim(dispatcher_, sessions_)), catalog_.maintain());
  }

  // For a server that stops. Each saves detached sessions and ends them: the first only those that
  // no call is using.
  Task<> save_unused() { return save_detached(true); }
  Task<> save_all() { return save_detached(false); }
  Task<> end_all(std::string cause);

  // Throws the same errors as Dispatcher::run. `streams` gets only progress and warnings.
  Task<std::shared_ptr<Session>> open(SessionSpec spec, Tenant tenant, Streams& streams);
  // Opens all of the forks, or none. With no checkpoint, they are copies of the parent as it is.
  Task<std::vector<std::shared_ptr<Session>>> fork(Session& parent, size_t count,
                                                   SharedCheckpoint checkpoint, bool is_detached);
  // True if the session is saved, and `find` needs `load` first.
  [[nodiscard]] bool needs_loading(std::string_view id, const Tenant& tenant) const;
  Task<> load(std::string id, Tenant tenant, Ceilings ceilings);
  // Throws SessionEnded, or NotFound; the latter for another tenant's session too.
  [[nodiscard]] std::shared_ptr<Session> find(std::string_view id, const Tenant& tenant) const;

  // In these three, a null `tenant` stands for all of them.

  // Ends a session for good, even one that is only saved, or damaged. It throws as `find` does.
  Task<> close(std::string id, const Tenant* tenant, std::string cause);
  Task<Overview> overview(const Tenant* tenant);
  // The same, without reading the disk for what other servers have saved lately.
  [[nodiscard]] Overview known_sessions(const Tenant* tenant) const;

  // For a request that has a token, and no key. The session may be a saved one.
  // It is valid until the next wait.
  Task<std::optional<SessionInfo>> look_up(std::string id);

  // These two are of the sessions that this server has.
  void for_each(const std::function<void(Session&)>& visit) const;
  [[nodiscard]] size_t size() const { return sessions_.size(); }

 private:
  using Opening = Session::Opening;
  struct EndedSession {
    std::pmr::string id, owner, cause;
  };

  // Counts `count` new sessions against max_sessions. Returns the tenant's counter of sessions
  // being opened, which the caller must decrement afterwards.
  int64_t& reserve_slots(const Tenant& tenant, int64_t count);
  [[nodiscard]] Error missing_error(std::string_view id, const Tenant* tenant) const;
  void make_folder(const Tenant& owner, Opening& opened);
  Task<> open_fork(const Tenant& owner, const Checkpoint& checkpoint, Opening& opened);
  Task<> open_gateway(Opening& opened);
  std::shared_ptr<Session> add(const Tenant& owner, Opening opened);
  Task<> run_to_its_end(std::shared_ptr<Session> session);
  void note_end(std::string_view id, std::string_view owner, std::string_view cause);
  Task<> save_detached(bool only_unused);

  Dispatcher& dispatcher_;
  SessionListener listener_;
  SavedCatalog catalog_;
  SessionsById sessions_;
  std::map<std::string, int64_t> opening_;  // By tenant.
  std::set<std::string> loading_;
  Condition loaded_;
  bool is_stopping_ = false;
  // These live long. Scattered over the heap, each would keep a page from being returned.
  std::pmr::unsynchronized_pool_resource ended_memory_;
  std::pmr::deque<EndedSession> ended_{&ended_memory_};
  TaskGroup running_{dispatcher_.progress()};
};

}  // namespace cloche
